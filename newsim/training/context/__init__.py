"""Training of the context model and of its combination with the network."""
