"""Writes files through a client: predictions for an input of any size, and a version's examples."""
