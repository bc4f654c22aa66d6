"""The recipe that a first run trains, and when an archive has outgrown that model. Imports no torch."""

from newsim.artifact.manifest import Manifest

# A pruned network needs this many comments to recover its accuracy, and to repay the time that pruning takes.
_MIN_COMMENTS_FOR_PRUNING = 20_000
_GROWTH_FACTOR = 5
_MIN_COMMENTS_FOR_RETRAINING = 2_000


def choose_initial_recipe(comment_count: int) -> str:
    return "pruned" if comment_count >= _MIN_COMMENTS_FOR_PRUNING else "quick"


def suggest_retraining(manifest: Manifest, comment_count: int) -> str | None:
    """Return advice if a model without labels was trained on a small fraction of today's `comment_count`."""
    trained_count = manifest.training.get("comments", 0)
    if manifest.training.get("labels") or trained_count >= _MIN_COMMENTS_FOR_PRUNING:
        return None
    if comment_count < max(_MIN_COMMENTS_FOR_RETRAINING, _GROWTH_FACTOR * trained_count):
        return None
    return (
        f"the live model was trained on {trained_count:,} comments and the output now has {comment_count:,}; for a "
        f"better one, run `spark-submit jobs/train_model.py --recipe {choose_initial_recipe(comment_count)} "
        "--output M` on the whole archive, then `newsim promote --model M`"
    )
