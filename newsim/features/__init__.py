"""The one path from raw text to network input, shared by training and scoring."""
