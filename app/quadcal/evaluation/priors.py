"""Class shares in live traffic that differ from those of the estimate set."""

from collections.abc import Mapping, Sequence

import numpy as np

from quadcal.arrays import Floats, Ints
from quadcal.errors import InvalidInput, listed, quoted


def read_priors(given: Mapping[str, float], labels: Sequence[str], fitted: Floats) -> Floats:
    """Shares that sum to one. Labels that are not given divide the rest as they do `fitted`."""
    if strays := [name for name in given if name not in labels]:
        detail = (
            f"priors names {listed(map(quoted, strays))}, but the labels are {listed(map(quoted, labels))}."
        )
        raise InvalidInput("invalid_priors", detail)
    shares = np.array([given.get(name, 0.0) for name in labels])
    if (rest := np.array([name not in given for name in labels])).any():
        if shares.sum() >= 1:
            detail = (
                f"priors leaves no share for {listed(quoted(name) for name in labels if name not in given)}."
            )
            raise InvalidInput(
                "invalid_priors", detail + " Give every label, or shares that sum to less than 1."
            )
        shares[rest] = (1 - shares.sum()) * fitted[rest] / fitted[rest].sum()
    return shares / shares.sum()


def shifted(probabilities: Floats, fitted: Floats, live: Floats | None) -> Floats:
    """Bayes' rule, if texts of each class look the same and only the shares differ."""
    if live is None:
        return probabilities
    odds = probabilities * (live / fitted)
    return odds / odds.sum(axis=1, keepdims=True)


def row_weights(y: Ints, live: Floats | None) -> Floats:
    """Weights, averaging one, that give the rows the class shares `live`."""
    weights = np.ones(len(y)) if live is None else live[y] / np.bincount(y)[y]
    return weights / weights.mean()


def effective_rows(weights: Floats, groups: Ints) -> float:
    """Kish's number of independent rows that are worth as much. Duplicates are no fresh evidence."""
    return float(weights.sum() ** 2 / (np.bincount(groups, weights) ** 2).sum())
