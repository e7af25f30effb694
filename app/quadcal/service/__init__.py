"""The use cases: fit, predict and score. The API and the benchmark both go through them."""
