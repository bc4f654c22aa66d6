"""Cleaning, segmentation, keywords and topics: plain functions of strings."""
