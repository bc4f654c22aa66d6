"""Timings and comparisons. Their extra dependencies stay out of the product."""
