"""SQL, views and reports over the output tables, without a JVM."""
