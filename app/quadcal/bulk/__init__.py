"""Predicting for a file of any size through a client: `run` asks, and `output` writes."""
