"""What articles, comments, labels and verdicts are."""
