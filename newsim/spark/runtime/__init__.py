"""The Spark session, its jars, and Hadoop paths."""
