"""The torch/transformers scorer: the only package that imports either."""
