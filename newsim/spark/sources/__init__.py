"""Readers for articles, comments and labels: files, tables and databases."""
