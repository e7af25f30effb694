"""Synthetic label scores, biased as a model's are."""

import numpy as np


def scores(counts, seed=0, signal=2.0):
    """(X, y) in random order. The first label is favoured whatever the truth."""
    random = np.random.default_rng(seed)
    y = random.permutation(np.repeat(np.arange(len(counts)), counts))
    X = (
        signal * np.eye(len(counts))[y]
        + random.normal(size=(len(y), len(counts)))
        + random.normal(size=(len(y), 1))
    )
    X[:, 0] += 3
    return X - 12, y


def rows(counts, seed=0, signal=2.0, names="abcdefghijklmnop"):
    X, y = scores(counts, seed, signal)
    return [{"log_probs": dict(zip(names, row)), "label": names[k]} for row, k in zip(X.tolist(), y)]
