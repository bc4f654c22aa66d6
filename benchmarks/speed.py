"""newsim beside the ordinary ways to run the paper's model, on the same cores and data."""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.agreement import compare_with_reference
from benchmarks.archive import encode_threads, find_file, prepare_threads, read_rows, read_threads
from benchmarks.engine import EnginePool, count_matmul_operations
from benchmarks.job import time_job
from benchmarks.machine import describe_machine
from benchmarks.pairs import ENCODER, build_pairs
from benchmarks.table import print_row
from newsim.artifact.directory import ModelArtifact, load_artifact
from newsim.engines import load_engine
from newsim.features.documents import analyse_article, analyse_comment
from newsim.features.storage import load_featurizer
from newsim.scoring.pipeline import TextStage
from newsim.scoring.prepared_comments import concatenate_prepared_comments
from newsim.training.trainer import train
from tests.tiny_models import (
    EXAMPLES,
    create_tiny_task,
    load_sample_corpus,
    train_tiny_model,
    write_encoder,
)

ROUNDS = 3
ENGINE_PASSES = 4  # so that a round takes about as long as the baseline's
TUNING_PAIRS, UDF_PAIRS, ROUTING_THREADS = 128, 2_000, 100
PARTS = ["engine", "job", "agreement", "udf", "articles", "scale"]


def list_text_triples(threads) -> list[tuple[str, str, str]]:
    return [(article["title"], article["body"], c["text"]) for article, comments in threads for c in comments]


def create_untrained_model(directory: Path) -> ModelArtifact:
    """The pretrained 12 layers, which take the same time as trained ones."""
    directory.mkdir()
    task = create_tiny_task(ENCODER, directory.parent, "quick", archive_pairs=0, topics=32, context_model=False)
    corpus = load_sample_corpus(labelled=False)
    return train(corpus.select_articles(list(corpus.articles)[:2]), task, directory)


def sample_threads(model: ModelArtifact, source: Path, pair_count: int) -> list:
    """Encode whole threads of `source` until they have `pair_count` pairs."""
    featurizer, threads = load_featurizer(model), []
    for thread in read_threads(source):
        threads += encode_threads(featurizer, [thread])
        if sum(len(each.comments) for each in threads) >= pair_count:
            break
    return threads


def choose_baseline(pairs: list, scratch: Path):
    """Return the faster of the two int8 runtimes on this machine, in its best setting."""
    # Not at the top, which the engine's workers run too.
    from benchmarks.onnx_baseline import OnnxBaseline
    from benchmarks.openvino_baseline import OpenVinoBaseline

    sample = random.Random(0).sample(pairs, min(TUNING_PAIRS, len(pairs) // 8))
    baselines = (OpenVinoBaseline(sample), OnnxBaseline(sample, scratch))
    seconds = {baseline: baseline.measure_seconds(sample) for baseline in baselines}
    for baseline in baselines:
        print_row(f"{baseline.setting}, on {len(sample)} pairs", f"{len(sample) / seconds[baseline]:.1f} pairs/s")
    return min(baselines, key=seconds.get)


def time_engine(baseline, full_size_model: ModelArtifact, threads: list) -> None:
    config = full_size_model.manifest.network
    pairs = build_pairs(threads, config)
    with EnginePool(full_size_model.directory, threads) as engines:
        rounds = [(engines.measure_seconds(ENGINE_PASSES), baseline.measure_seconds(pairs)) for _ in range(ROUNDS)]
        peak = engines.measure_int8_peak()
    engine_seconds, baseline_seconds = map(statistics.median, zip(*rounds, strict=True))
    print_row(
        "the engine alone, with the baseline's 12 layers",
        f"{len(pairs) / engine_seconds:.0f} pairs/s: {baseline_seconds / engine_seconds:.2f} times the baseline",
    )
    peak_fraction = count_matmul_operations(config, threads) / engine_seconds / peak
    print_row("its matrix work against the int8 peak", f"{peak_fraction:.0%} of {peak / 1e9:,.0f} GOP/s")


def time_udf_baseline(source: Path, featurizer) -> float:
    from benchmarks.torch_baselines import measure_udf_rate

    texts = []
    for title, body, text in random.Random(0).choices(list_text_triples(read_threads(source)), k=2 * UDF_PAIRS):
        article = analyse_article(title, body, featurizer.segmenter)
        if cleaned_text := analyse_comment(text, featurizer.segmenter).text:
            texts.append((f"{article.title} {' '.join(article.keywords)}", cleaned_text))
    return measure_udf_rate(texts[:UDF_PAIRS])


def time_whole_job(source: Path, scratch: Path, baseline, pairs: list, options: argparse.Namespace) -> None:
    """Time the job on `source` repeated, beside the baseline on `pairs` of the same archive."""
    artifact, count = load_artifact(options.model), options.comments
    baseline_rate = len(pairs) / baseline.measure_seconds(pairs)
    print_row(f"`{source.name}`: the baseline on {len(pairs):,} pairs", f"{baseline_rate:.1f} pairs/s")

    def print_rate(name: str, rate: float) -> None:
        print_row(name, f"{rate:,.0f} a second: {rate / baseline_rate:.1f} times the baseline")

    threads = sample_threads(artifact, source, len(pairs))
    with EnginePool(options.model, threads) as engines:
        seconds = statistics.median(engines.measure_seconds() for _ in range(ROUNDS))
    print_rate("the engine alone, with the model's network", sum(len(t.comments) for t in threads) / seconds)
    stage = TextStage(artifact, load_featurizer(artifact))
    prepared = concatenate_prepared_comments(prepare_threads(stage, read_threads(source)[:ROUTING_THREADS]))
    routed_fraction = prepared.network_input.pair_count / prepared.inferred.sum()
    print_row("distinct, non-empty comments that reach the network", f"{routed_fraction:.0%}")

    timing = time_job(source, scratch / f"job-{source.name}", count, options.model)
    inferred = timing.summary["inferred"]
    print_rate(f"the whole job, {count:,} comments in {timing.seconds:.0f} s", count / timing.seconds)
    print_rate(f"the same, counting only the {inferred:,} distinct, non-empty ones", inferred / timing.seconds)
    stages = timing.summary["stage_seconds"]
    stages["start and exit"] = timing.seconds - sum(stages.values())
    print_row("seconds per stage", ", ".join(f"{name} {seconds:.0f}" for name, seconds in stages.items()))


def compare_engines(source: Path, model: Path, pair_count: int) -> None:
    """Compare the comments that reach the network. ONEDNN_MAX_CPU_ISA=AVX2 shows a processor without VNNI."""
    threads = read_threads(source)
    thread_count = np.searchsorted(np.cumsum([len(rows) for _, rows in threads]), pair_count) + 1
    result = compare_with_reference(load_artifact(model), threads[:thread_count], "cpu")
    print_row(f"`{source.name}` against the reference engine", result)


def time_long_articles(articles: Path, source: Path, model: Path) -> None:
    comments, artifact = read_rows(find_file(source, "comments")), load_artifact(model)
    rng = random.Random(0)
    threads = [(article, rng.sample(comments, 3)) for article in read_rows(articles)]
    torch.set_num_threads(1)
    featurizer, engine = load_featurizer(artifact), load_engine(artifact, "cpu")
    engine.compute_logits(encode_threads(featurizer, threads[:20]))
    started = time.perf_counter()
    encoded_threads = encode_threads(featurizer, threads)
    features = time.perf_counter() - started
    engine.compute_logits(encoded_threads)
    network = time.perf_counter() - started - features
    result = f"features {1e3 * features / len(threads):.1f} ms, model {1e3 * network / len(threads):.1f} ms"
    print_row("a full-length article with 3 comments, on one core", result)


def time_scale(source: Path, scratch: Path, count: int) -> None:
    """With a tiny network, whose steady cost per comment cannot hide one that grows in Spark."""
    tiny = train_tiny_model(scratch / "tiny", write_encoder(scratch / "tiny-encoder")).directory
    small, large = (time_job(source, scratch / f"scale-{size}", size, tiny) for size in (count, 10 * count))
    times = f"{large.seconds:.0f} s and {small.seconds:.0f} s: {large.seconds / small.seconds:.1f} times"
    print_row(f"{10 * count:,} comments against {count:,}, tiny network", times)
    memory = f"{large.peak_bytes / 2**30:.1f} GB and {small.peak_bytes / 2**30:.1f} GB"
    print_row("their peak memory", f"{memory}: {large.peak_bytes / small.peak_bytes:.2f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory that holds weibo, forum and netease")
    parser.add_argument("--model", type=Path, required=True, help="a model that a first run trained")
    parser.add_argument("--comments", type=int, default=500_000)
    parser.add_argument("--pairs", type=int, default=2_500, help="for the baselines and the bare engine")
    parser.add_argument("--archives", nargs="+", default=["weibo/test", "forum"], help="directories under --data")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    sources, parts = [options.data / name for name in options.archives], options.parts
    articles = options.data / "netease/articles.jsonl"
    if not options.data.is_dir():
        sources, articles = [EXAMPLES], EXAMPLES / "articles.jsonl"
        print("The data is absent, so this times the sample, whose short threads favour the baselines.")
    source = sources[0]

    print(f"{describe_machine()}\n\n| measurement | result |\n|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        if "engine" in parts or "job" in parts:
            full_size_model = create_untrained_model(scratch / "encoder-12")
            threads = {each: sample_threads(full_size_model, each, options.pairs) for each in sources}
            pairs = {each: build_pairs(threads[each], full_size_model.manifest.network) for each in sources}
            baseline = choose_baseline(pairs[source], scratch)
        if "engine" in parts:
            time_engine(baseline, full_size_model, threads[source])
        for each in sources:
            if "job" in parts:
                time_whole_job(each, scratch, baseline, pairs[each], options)
            if "agreement" in parts:
                compare_engines(each, options.model, 4 * options.pairs)
        if "udf" in parts:
            udf_rate = time_udf_baseline(source, load_featurizer(load_artifact(options.model)))
            print_row(f"predict_batch_udf in fp32, on {UDF_PAIRS:,} pairs", f"{udf_rate:.1f} pairs/s")
        if "articles" in parts:
            time_long_articles(articles, source, options.model)
        if "scale" in parts:
            time_scale(source, scratch, options.comments)


if __name__ == "__main__":
    main()
