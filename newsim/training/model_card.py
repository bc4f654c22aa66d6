"""The model card: the README.md of a model directory."""

from newsim.artifact.directory import ModelArtifact
from newsim.artifact.manifest import Calibration
from newsim.config.scoring import ScoringSettings
from newsim.scoring.flag_quality import estimate_flag_quality
from newsim.scoring.thresholds import MIN_VALIDATION_SCORES, select_thresholds


def _describe_flags(calibration: Calibration) -> str:
    settings = ScoringSettings()
    threshold = select_thresholds(calibration, settings).relevant_from
    paragraphs = [f"With the default settings, a comment is off topic if its score is below {threshold}."]
    if len(calibration.relevant_scores) < MIN_VALIDATION_SCORES:
        paragraphs.append("The validation set is too small to bound the false positive rate; train on more comments.")
    if quality := estimate_flag_quality(calibration, threshold, settings.off_topic_share):
        rows = "\n".join("| {} | {:.1%} | {:.1%} to {:.1%} |".format(*metric) for metric in quality.metrics)
        paragraphs.append(f"These estimates come from {quality.source}.")
        paragraphs.append(f"| metric | estimate | 95% interval |\n|---|---|---|\n{rows}")
    return "\n\n".join(paragraphs)


def render_model_card(artifact: ModelArtifact) -> str:
    metadata, network = artifact.manifest.training, artifact.manifest.network
    validation_data = (
        "labels" if metadata["labels"] else "posted comments against negatives sampled from other articles"
    )
    metric_rows = "\n".join(
        f"| {name} | {value:.4g} |" for name, value in metadata["held_out"].items() if value is not None
    )
    setting_rows = "\n".join(f"| {name} | {value} |" for name, value in metadata["settings"].items())
    base_model_note = f", continuing from model {metadata['continued_from']}" if metadata["continued_from"] else ""
    student_note = ", a pruned student" if network.pruned_widths else ""
    context_note = ", with a context model" if artifact.manifest.uses_context else ""
    network_description = f"{network.architecture}{student_note}{context_note}"
    return f"""# newsim model {artifact.model_id}

Predicts whether a Chinese news comment is about its article. Network: {network_description}.

## The off-topic flag

{_describe_flags(artifact.manifest.calibration)}

## Data

{metadata["articles"]:,} articles, {metadata["comments"]:,} distinct comments and {metadata["labels"]:,} labels, \
in {metadata["steps"]:,} steps of the recipe `{metadata["recipe"]}`{base_model_note}.

## Validation metrics

On {metadata["held_out_articles"]:,} held-out articles, using {validation_data}, at the most accurate threshold.
Comments that are empty after cleaning are excluded.
The threshold was selected on the same articles, so run `newsim evaluate` on other articles for an unbiased estimate.

| metric | value |
|---|---|
{metric_rows}

## Limits

- Accuracy falls on sites and subjects unlike the training data.
- It classifies relevance, not truth, civility or spam as such.
- It reads the first {artifact.manifest.inputs.max_comment_tokens} tokens of a comment, and sees no images or links.
- Its topic model stores words of the training text. Its context model and a student's vocabulary store n-grams
  that are common to several threads.

## Settings

| setting | value |
|---|---|
{setting_rows}
"""
