"""The DataFrame transformations of inference: article features, scores and verdicts."""
