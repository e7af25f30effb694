"""Implementations of the scorer."""
