"""Initialisation of a smaller student network from a trained teacher."""
