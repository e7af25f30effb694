"""Adjusts for class shares in live traffic that differ from those of the estimate set."""

from collections.abc import Mapping, Sequence

import numpy as np

from quadcal.arrays import Floats, Ints
from quadcal.errors import InvalidInput, listed, quoted
from quadcal.task.labels import refuse_unknown


def read_priors(given: Mapping[str, float], labels: Sequence[str], fitted: Floats) -> Floats:
    """Return shares that sum to one. Labels that are not given split the rest in proportion to `fitted`."""
    refuse_unknown("priors", [name for name in given if name not in labels], labels, "invalid_priors")
    shares = np.array([given.get(name, 0.0) for name in labels])
    if (rest := np.array([name not in given for name in labels])).any():
        if shares.sum() >= 1:
            left = listed(quoted(name) for name in labels if name not in given)
            hint = "Give every label, or shares that sum to less than 1."
            raise InvalidInput("invalid_priors", f"priors leaves no share for {left}.", hint=hint)
        shares[rest] = (1 - shares.sum()) * fitted[rest] / fitted[rest].sum()
    return shares / shares.sum()


def shifted(probabilities: Floats, fitted: Floats, priors: Floats | None) -> Floats:
    """Apply Bayes' rule, assuming that only the class shares change and not the texts of each class."""
    if priors is None:
        return probabilities
    odds = probabilities * (priors / fitted)
    return odds / odds.sum(axis=1, keepdims=True)


def row_weights(y: Ints, priors: Floats | None) -> Floats:
    """Return row weights that average one and give the rows the class shares `priors`."""
    weights = np.ones(len(y)) if priors is None else priors[y] / np.bincount(y)[y]
    return weights / weights.mean()


def effective_rows(weights: Floats, groups: Ints) -> float:
    """Return Kish's effective sample size.

    The rows of a group count as one, as duplicates add no evidence.
    """
    return float(weights.sum() ** 2 / (np.bincount(groups, weights) ** 2).sum())
