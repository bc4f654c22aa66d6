"""The training corpus, and the sampling and collation of its batches."""
