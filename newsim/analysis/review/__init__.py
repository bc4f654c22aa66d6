"""The page on which moderators review the flags and label a random sample."""
