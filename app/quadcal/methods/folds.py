"""Builds stratified folds that keep duplicates together and never fail on a rare class."""

from collections.abc import Iterator

import numpy as np

from quadcal.arrays import Floats, Ints


def folds(y: Ints, groups: Ints, count: int) -> Iterator[tuple[Ints, Ints]]:
    """Yield the training rows and the held-out rows of each fold.

    Groups are assigned class by class, in the order of their numbers. So the folds depend on neither the
    order of the rows nor that of the labels, provided that the numbers do not.
    """
    _, first_row, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    _, first_group, class_of_group = np.unique(y[first_row], return_index=True, return_inverse=True)
    group_order = np.argsort(first_group[class_of_group], kind="stable")
    fold_of_row = (np.argsort(group_order) % count)[group_of_row]
    for fold in range(min(count, len(first_row))):
        yield np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold)


def separate_groups(X: Floats, y: Ints) -> Ints:
    """Give each row a group of its own, with numbers that do not depend on the order of the rows."""
    return np.argsort(np.lexsort((y, groups_by_scores(X))))


def groups_by_scores(X: Floats) -> Ints:
    """Give equal rows the same group number, whatever the order or the common scale of the columns."""
    _, row_ids = np.unique(np.ascontiguousarray(X).view(f"V{X.itemsize * X.shape[1]}"), return_inverse=True)
    keys = np.column_stack([X.max(axis=1), X.min(axis=1), np.median(X, axis=1), row_ids.ravel()])
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel()
