"""The output directory: its Delta tables, its lease and its record of runs."""
