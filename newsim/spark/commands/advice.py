"""What a scoring run says about its model and its flags. Unlike an alarm, advice does not change the exit status."""

from collections.abc import Iterator

from newsim.artifact.directory import ModelArtifact
from newsim.config.scoring import ScoringSettings
from newsim.scoring.thresholds import explain_no_hiding
from newsim.spark.incremental.plan import Plan
from newsim.spark.storage.calibrations import read_calibration
from newsim.spark.storage.output_directory import OutputDirectory
from newsim.training.initial_recipe import suggest_retraining


def _has_hidden_comments(output: OutputDirectory, plan: Plan) -> bool:
    if plan.chunks or plan.statistics.misflagged_count or plan.comments.removed_count:
        return not output.relevance.read().where("safe_to_hide").isEmpty()
    return bool(plan.statistics.hidden_count)


def list_advice(output: OutputDirectory, artifact: ModelArtifact, plan: Plan) -> Iterator[str]:
    """Call it after `plan` has been written."""
    calibration = read_calibration(output, artifact.model_id, artifact.manifest.calibration)
    if explanation := explain_no_hiding(calibration, ScoringSettings.model_validate(output.state.threshold_settings)):
        yield explanation
    elif not _has_hidden_comments(output, plan):
        hide_below = output.state.thresholds["hide_below"]
        yield (
            f"no comment is safe_to_hide: none that is off topic scores below {hide_below:.3g}, "
            "the threshold for hiding; confirm flags in `newsim review`, or train with labels to raise it"
        )
    added_count = sum(chunk.row_count - chunk.stored_count for chunk in plan.chunks)
    comment_count = plan.statistics.stored_count + added_count - plan.comments.removed_count
    if suggestion := suggest_retraining(artifact.manifest, comment_count):
        yield suggestion
