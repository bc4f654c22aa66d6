"""Change detection: which stored rows are pending, and the plan of a run."""
