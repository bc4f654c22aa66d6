"""The fast engine's flags against those of the float32 reference."""

import numpy as np

from benchmarks.archive import prepare_threads
from newsim.artifact.directory import ModelArtifact
from newsim.config.scoring import ScoringSettings
from newsim.engines import load_engine
from newsim.features.storage import load_featurizer
from newsim.scoring.pipeline import TextStage, score_threads
from newsim.scoring.prepared_comments import EMPTY_INDEX, concatenate_prepared_comments
from newsim.scoring.thresholds import select_thresholds


def compare_with_reference(artifact: ModelArtifact, threads: list, device: str) -> str:
    """Compare the flags of the comments that reach the network, since the others cannot differ."""
    manifest = artifact.manifest
    prepared = concatenate_prepared_comments(prepare_threads(TextStage(artifact, load_featurizer(artifact)), threads))
    is_compared = prepared.inferred & (prepared.pair_indices != EMPTY_INDEX)
    engines = [load_engine(artifact, device, name) for name in ("auto", "reference")]
    actual, expected = (score_threads(each, manifest.network.kinds, prepared).score[is_compared] for each in engines)
    # The median is the strictest threshold, since a model's own may flag almost nothing.
    agreements = [
        np.mean((actual >= threshold) == (expected >= threshold))
        for threshold in (select_thresholds(manifest.calibration, ScoringSettings()).relevant_from, np.median(expected))
    ]
    return (
        f"{engines[0].name}: {agreements[0]:.2%} of {len(actual):,} flags agree ({agreements[1]:.2%} at the median "
        f"score); mean score difference {np.abs(actual - expected).mean():.5f}"
    )
