# An image for the driver and the executors on Kubernetes. The project has not built or tested it.
ARG SPARK_VERSION=4.2.0
FROM apache/spark:${SPARK_VERSION}-python3
ARG SPARK_VERSION
# Optional mirrors of PyPI and of Maven Central.
ARG PIP_INDEX_URL
ARG NEWSIM_MAVEN_REPOSITORY

USER root
COPY pyproject.toml README.md /opt/newsim/
COPY newsim /opt/newsim/newsim
COPY jobs /opt/newsim/jobs
# `newsim setup` puts the Delta jars into $SPARK_HOME.
RUN pip install --no-cache-dir --upgrade pip \
    && pip install --no-cache-dir /opt/newsim "pyspark==${SPARK_VERSION}" \
    && newsim setup \
    && rm -rf /root/.cache
# The spark user has no home directory, and training keeps its checkpoints and its encoder in the cache.
ENV XDG_CACHE_HOME=/tmp/cache
USER spark
