"""Classification metrics and the evaluation summary."""
