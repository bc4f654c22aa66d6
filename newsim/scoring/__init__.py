"""The scoring path: from comment text to calibrated scores and verdicts."""
