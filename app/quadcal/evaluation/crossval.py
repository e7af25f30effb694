"""Out-of-fold predictions. A method's own choices are made again inside each fold."""

import numpy as np
from sklearn.base import clone

from quadcal.arrays import Floats, Ints
from quadcal.methods.base import Method
from quadcal.methods.folds import folds


def fit_rows(method: Method, X: Floats, y: Ints, groups: Ints) -> Method:
    """A fitted copy of `method`, which is shown the labels only if it needs them."""
    return clone(method).fit(X, y if method.needs == "labels" else None, groups)


def out_of_fold(method: Method, X: Floats, y: Ints, groups: Ints, classes: int) -> Floats:
    """(rows, classes): each row's probabilities from a fit that saw neither it nor its group."""
    # More folds train on more rows, which matters only while labelled rows are few.
    count = 10 if method.needs == "labels" and len(y) <= 500 else 5
    probabilities = np.full((len(y), classes), 1 / classes)
    for train, held in folds(y, groups, count):
        if len(train) >= max(method.min_rows(classes), 1):
            fitted = fit_rows(method, X[train], y[train], groups[train])
            probabilities[held] = 0
            probabilities[np.ix_(held, fitted.classes_)] = fitted.predict_proba(X[held])
    return probabilities
