"""The context model: a transformer-free first stage that compares a comment with its article, parent and thread."""
