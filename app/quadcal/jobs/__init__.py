"""Fits as durable jobs: `queue` is their table, `runner` does the work, and `jobs` is what routes call."""
