PYTHON ?= $(shell command -v python3.11 || command -v python3)
VENV ?= .venv
SPARK ?= "pyspark==4.2.*" "delta-spark==4.4.*"
# The directory that holds weibo/, forum/, daily/ and netease/, for the benchmarks.
DATA ?= ../shared/data
# The model that the benchmarks time. If it is not there, it is trained as a first run on a large archive would.
MODEL ?= out/bench-model
# The interpreter that has torch on the machine with the GPU.
GPU_PYTHON ?= python3
GPU_PYTHON_VERSION ?= $(shell $(RUN)python -c 'import platform; print(platform.python_version())')
export PATH := $(abspath $(VENV))/bin:$(PATH)
RUN = $(VENV)/bin/
# uv does not read pip's settings, so it is told of pip's mirror. Nor does it compile, which each worker might then do.
INDEX = $(or $(PIP_INDEX_URL),$(shell $(RUN)python -m pip config get global.index-url 2>/dev/null))
INSTALL = $(RUN)uv pip install --quiet --compile-bytecode --python $(RUN)python $(if $(INDEX),--default-index $(INDEX))

.PHONY: install demo lint test test-slow test-installs test-spark35 test-lowest test-yarn bench bench-flags bench-gpu-files bench-gpu bench-host bench-commands bench-nightly bench-text

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 10) <= sys.version_info < (3, 14) and "newsim needs Python 3.10 to 3.13; set PYTHON to one")'
	$(PYTHON) -m venv $(VENV)
	$(RUN)python -m pip install --quiet uv
	$(INSTALL) --editable ".[test]" $(SPARK)
	@$(RUN)newsim setup
	@touch $@

demo: install
	$(RUN)spark-submit jobs/score_comments.py
	@$(RUN)newsim sql "SELECT left(title, 14) AS article, verdict, score, left(text, 26) AS comment \
		FROM comment_relevance JOIN article_features USING (article_id) \
		WHERE article_id IN ('a01', 'a03') ORDER BY article_id, score DESC"

lint: install
	$(RUN)ruff check .
	$(RUN)ruff format --check .
	$(RUN)mypy
	$(RUN)lint-imports

test: lint
	$(RUN)pytest

# Random histories, model changes, kills, a cluster, Spark Connect, S3, PostgreSQL and MySQL.
test-slow: install
	$(INSTALL) --editable ".[servers]"
	$(RUN)pytest -m slow --ignore tests/slow/test_installs.py --ignore tests/slow/test_yarn.py

# One node of YARN and HDFS, from Maven.
test-yarn: install
	$(RUN)pytest -m slow tests/slow/test_yarn.py

test-installs: install
	$(RUN)pytest -m slow tests/slow/test_installs.py

test-spark35:
	$(MAKE) install VENV=.venv-spark35 SPARK='"pyspark==3.5.*" "delta-spark==3.3.*" setuptools'
	.venv-spark35/bin/pytest -m "slow or not slow" tests/spark tests/analysis/test_views.py $(ARGS)

# The lowest allowed version of each dependency, on Python 3.10. Set JAVA_HOME to try Java 8 or 11.
test-lowest: install
	$(RUN)uv venv --quiet --clear --python 3.10 .venv-lowest
	$(subst $(RUN)python,.venv-lowest/bin/python,$(INSTALL)) --resolution lowest-direct --editable .
	$(subst $(RUN)python,.venv-lowest/bin/python,$(INSTALL)) hypothesis psutil pytest
	.venv-lowest/bin/pytest tests/spark/test_scoring_job.py tests/analysis/test_status.py tests/test_stored_formats.py tests/engines

$(MODEL)/model.json: | install
	$(RUN)spark-submit jobs/train_model.py --recipe pruned --output $(MODEL) \
		$(foreach name,articles comments,--$(name) $(or $(wildcard $(DATA)/weibo/train),examples)/$(name).jsonl)

bench: install $(MODEL)/model.json
	$(INSTALL) --editable ".[baselines]"
	$(RUN)python -m benchmarks.speed --data $(DATA) --model $(MODEL) $(ARGS)

bench-commands: install $(MODEL)/model.json
	$(RUN)python -m benchmarks.commands --data $(DATA) --model $(MODEL)

bench-flags: install
	$(RUN)python -m benchmarks.flags --data $(DATA) $(ARGS)

# Prepares what bench-gpu needs beside torch, so that it runs on a copy of this directory without a network.
bench-gpu-files: install $(MODEL)/model.json
	$(INSTALL) --target out/gpu-packages --python-version $(GPU_PYTHON_VERSION) \
		jieba==0.42.1 numba opencc pydantic regex scipy transformers

bench-gpu:
	PYTHONPATH=out/gpu-packages $(GPU_PYTHON) -m benchmarks.gpu --data $(DATA) --model $(MODEL) $(ARGS)

bench-host: install $(MODEL)/model.json
	$(RUN)python -m benchmarks.host --data $(DATA) --model $(MODEL)

bench-nightly: install
	$(RUN)python -m benchmarks.nightly

bench-text: install
	$(RUN)python -m benchmarks.text
