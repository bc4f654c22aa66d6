"""The model artifact: a trained model's files and manifest."""
