"""Sources, stages, tables and runs: the only package that imports pyspark."""
