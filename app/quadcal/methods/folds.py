"""Stratified folds that keep duplicates together and never fail on a rare class."""

from collections.abc import Iterator

import numpy as np

from quadcal.arrays import Floats, Ints


def folds(y: Ints, groups: Ints, count: int) -> Iterator[tuple[Ints, Ints]]:
    """Training and held-out rows. Groups are dealt out class by class in the order of their numbers.

    So the folds depend on neither the order of the rows nor that of the labels, if the numbers do not.
    """
    _, first_row, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    _, first_group, class_of_group = np.unique(y[first_row], return_index=True, return_inverse=True)
    dealt = np.argsort(first_group[class_of_group], kind="stable")
    fold_of_row = (np.argsort(dealt) % count)[group_of_row]
    for fold in range(min(count, len(first_row))):
        yield np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold)


def groups_by_scores(X: Floats) -> Ints:
    """Equal rows share a number, which neither the order of the columns nor their common scale changes."""
    identities = np.unique(np.ascontiguousarray(X).view(f"V{X.itemsize * X.shape[1]}"), return_inverse=True)[
        1
    ]
    keys = np.column_stack([X.max(axis=1), X.min(axis=1), np.median(X, axis=1), identities.ravel()])
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel()
