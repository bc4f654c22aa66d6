"""Training in one task on an executor's GPU, for a driver without one. The two share no disk."""

import logging
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from pyspark import SparkContext, SparkFiles

from newsim.artifact.directory import ModelArtifact, load_artifact
from newsim.model.pretrained import load_checkpoint
from newsim.spark.inference.resources import get_gpu_profile, has_gpu_executors
from newsim.spark.inference.worker import get_task_cpu_count, get_task_device
from newsim.spark.runtime.session import is_local
from newsim.spark.storage.models import create_scratch_directory
from newsim.training.data.corpus import Corpus
from newsim.training.trainer import TrainingTask, train

logger = logging.getLogger(__name__)


def is_executor_gpu_needed(context: SparkContext, device: str) -> bool:
    if is_local(context) or device == "cpu" or torch.cuda.is_available():
        return False
    return device != "auto" or has_gpu_executors(context)


def _read_files(directory: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def _write_files(files: dict[str, bytes], directory: Path) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (directory / name).write_bytes(content)
    return directory


def _train_in_task(corpus: Corpus, task: TrainingTask, initial_files: dict[str, bytes]) -> Iterator[tuple[str, bytes]]:
    """Yield the trained model's files. `initial_files` are those of `task.base_model`, or else of the encoder."""
    logging.basicConfig()
    logging.getLogger("newsim").setLevel(logging.INFO)
    torch.set_num_threads(get_task_cpu_count())
    root = Path(SparkFiles.getRootDirectory())
    task = replace(task, device=get_task_device(task.device, False), checkpoint_directory=root / "checkpoints")
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        # The manifest records the encoder directory's name.
        initial = _write_files(initial_files, Path(scratch, "initial", Path(task.recipe.encoder).name))
        if task.base_model:
            task = replace(task, base_model=load_artifact(initial))
        else:
            task = replace(task, recipe=task.recipe.model_copy(update={"encoder": str(initial)}))
        artifact = train(corpus, task, Path(tempfile.mkdtemp(dir=scratch)))
        torch.cuda.empty_cache()  # Spark keeps this process, and scoring needs the memory
        yield from _read_files(artifact.directory).items()


def train_on_executor(context: SparkContext, corpus: Corpus, task: TrainingTask) -> ModelArtifact:
    profile = get_gpu_profile(context, task.device)
    initial = task.base_model.directory if task.base_model else create_scratch_directory(context)
    if not task.base_model:
        load_checkpoint(task.recipe.encoder).save(initial)  # executors need no internet
    logger.info("training on an executor's GPU; the progress is in that executor's stderr")
    inputs = context.broadcast((corpus, task, _read_files(initial)))
    try:
        files = context.parallelize([0], 1).flatMap(lambda _: _train_in_task(*inputs.value))
        model_files = dict((files.withResources(profile) if profile else files).collect())
    finally:
        inputs.destroy()
    return load_artifact(_write_files(model_files, create_scratch_directory(context)))
