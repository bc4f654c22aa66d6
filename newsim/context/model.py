"""The cross-fitted context model, and its file."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from newsim.artifact.directory import CONTEXT, ModelArtifact
from newsim.context.encoder import ContextEncoder
from newsim.context.features import ContextFeatures, compute_context_features
from newsim.features.documents import Article

FOLD_COUNT = 2
_TENSOR_NAMES = [field.name for field in fields(ContextEncoder)]


def compute_fold(article: Article) -> int:
    """Hash the text and not the id, which the Python API does not have."""
    return zlib.crc32((article.title or article.body).encode()) % FOLD_COUNT


@dataclass(frozen=True)
class ContextModel:
    """An encoder memorises its training threads, so `encoders[fold]` is trained on the other fold's articles."""

    encoders: Sequence[ContextEncoder]

    def compute_features(
        self, article: Article, opening: Sequence[str], texts: Sequence[str], parents: Sequence[str]
    ) -> ContextFeatures:
        return compute_context_features(self.encoders[compute_fold(article)], article, opening, texts, parents)


def save_context_model(model: ContextModel, model_directory: Path) -> None:
    tensors = {
        f"{fold}.{name}": getattr(encoder, name)
        for fold, encoder in enumerate(model.encoders)
        for name in _TENSOR_NAMES
    }
    for fold, encoder in enumerate(model.encoders):
        tensors[f"{fold}.embeddings"] = encoder.embeddings.astype(np.float16)
    save_file(tensors, model_directory / CONTEXT)


def load_context_model(artifact: ModelArtifact) -> ContextModel | None:
    if not artifact.manifest.uses_context:
        return None
    tensors = load_file(artifact.get_path(CONTEXT))
    for fold in range(FOLD_COUNT):
        # numpy converts float16 slowly, so that is done once.
        tensors[f"{fold}.embeddings"] = embeddings = tensors[f"{fold}.embeddings"].astype(np.float32)
        tensors.setdefault(f"{fold}.log_ratios", np.zeros((len(embeddings), 2), np.float32))  # Format 4 has none.
    return ContextModel(
        [ContextEncoder(*(tensors[f"{fold}.{name}"] for name in _TENSOR_NAMES)) for fold in range(FOLD_COUNT)]
    )
