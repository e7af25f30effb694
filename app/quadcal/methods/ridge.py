"""Fits ridge regression to one-hot labels, and chooses its strength by closed-form cross-validation."""

from typing import NamedTuple

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

from quadcal.arrays import Floats, Ints

# These suit features scaled so that a typical row has length one.
_STRENGTHS = np.logspace(-2, 1.5, 8)
MAX_LANDMARKS = 1000
# A row is a landmark if their similarity is this high. That of two unrelated rows is about 0.37.
_SAME_ROW = 0.999


class Ridge(NamedTuple):
    """Holds a fitted linear or kernel ridge regression. The fields' names are keys of the stored format."""

    weights: Floats
    bias: Floats
    # If there are landmarks, the weights apply to a row's Gaussian similarity to each, not to the row.
    landmarks: Floats | None = None
    bandwidth: float = 1.0

    def predict(self, X: Floats) -> Floats:
        features = X if self.landmarks is None else similarity(X, self.landmarks, self.bandwidth)
        return features @ self.weights + self.bias

    def forgetting(self, X: Floats) -> "Ridge":
        """Return the regression without the landmarks that are rows of `X`.

        The other landmarks take over their weights, so that the output at each of those stays the same, and
        elsewhere moves as little as it can.
        """
        if self.landmarks is None or not len(X):
            return self
        gone = similarity(self.landmarks, X, self.bandwidth).max(axis=1) > _SAME_ROW
        if not gone.any():
            return self
        if gone.all():
            return Ridge(np.zeros((X.shape[1], len(self.bias))), self.bias)
        kept = self.landmarks[~gone]
        near = similarity(kept, self.landmarks, self.bandwidth)
        moved = np.linalg.solve(near[:, ~gone] + 1e-8 * np.eye(len(kept)), near[:, gone] @ self.weights[gone])
        return Ridge(self.weights[~gone] + moved, self.bias, kept, self.bandwidth)


def fit_kernel_ridge(X: Floats, targets: Floats, groups: Ints) -> tuple[Ridge, Floats]:
    """Run `fit_ridge` with a Gaussian kernel: exactly up to 1,000 groups, and by Nystroem's method beyond.

    Among many labels, a linear fit to one-hot targets lets a label be masked by its neighbours.
    """
    landmarks = X[np.unique(groups, return_index=True)[1][:MAX_LANDMARKS]].astype(np.float32)
    bandwidth = bandwidth_of(X)
    values, vectors = np.linalg.eigh(similarity(landmarks, landmarks, bandwidth))
    whitener = vectors[:, values > 1e-8] / np.sqrt(values[values > 1e-8])
    linear, held_out = fit_ridge(
        similarity(X, landmarks, bandwidth) @ whitener, targets, groups, standardise=False
    )
    return Ridge(whitener @ linear.weights, linear.bias, landmarks, bandwidth), held_out


def fit_ridge(X: Floats, targets: Floats, groups: Ints, standardise: bool = True) -> tuple[Ridge, Floats]:
    """Return the fit, and each row's prediction from a fit without its group.

    It costs rows x min(rows, columns) x columns, so it grows linearly once rows outnumber columns.
    """
    rows, columns = X.shape
    Z = X.astype(float)
    centre = Z.mean(axis=0)
    Z -= centre
    variance = np.einsum("ij,ij->j", Z, Z) / rows
    if not standardise:
        variance[:] = variance.mean()
    scale = np.divide(
        1, np.sqrt(variance * columns), out=np.zeros(columns), where=variance > 1e-20 * (1 + centre**2)
    )
    Z *= scale

    values, vectors = np.linalg.eigh(Z @ Z.T if rows <= columns else Z.T @ Z)
    values, vectors = values[values > 1e-9], vectors[:, values > 1e-9]
    basis = vectors if rows <= columns else Z @ (vectors / np.sqrt(values))
    shares = targets.mean(axis=0)
    centred = targets - shares
    loadings = basis.T @ centred
    squares = basis**2
    sizes, shared = np.bincount(groups), shared_groups(groups)

    def left_out_errors(strength: float) -> Floats:
        kept = values / (values + strength)
        residuals = centred - basis @ (kept[:, None] * loadings)
        errors = residuals / np.maximum(1 - 1 / rows - squares @ kept, 1e-9)[:, None]
        for group in shared:
            root = np.column_stack([basis[group] * np.sqrt(kept), np.full(len(group), rows**-0.5)])
            errors[group] = without_group(root, residuals[group])
        return errors

    strength, errors = min(
        ((s, left_out_errors(s)) for s in _STRENGTHS), key=lambda pair: (pair[1] ** 2).sum()
    )
    weights = scale[:, None] * (Z.T @ (basis @ (loadings / (values + strength)[:, None])))
    # Leaving a row out also lowers its own class's share, which a model fitted on these predictions
    # would read as a signal. Putting the shares back removes it.
    by_group = np.zeros((len(sizes), targets.shape[1]))
    np.add.at(by_group, groups, centred)
    correction = by_group[groups] / np.maximum(rows - sizes[groups], 1)[:, None]
    return Ridge(weights, shares - centre @ weights), targets - errors + correction


def bandwidth_of(X: Floats) -> float:
    return 2 * float(X.var(axis=0, dtype=float).sum()) or 1.0


def shared_groups(groups: Ints) -> list[Ints]:
    """Return the rows of each group that has several."""
    parts = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    return [rows for rows in parts if len(rows) > 1]


def similarity(X: Floats, landmarks: Floats, bandwidth: float) -> Floats:
    return rbf_kernel(X.astype(float), landmarks.astype(float), gamma=1 / bandwidth)


def without_group(root: Floats, residuals: Floats) -> Floats:
    """Return (I - H)^-1 residuals, where H = root root' is the group's block of the hat matrix.

    It solves the smaller of the two equivalent systems.
    """
    size, rank = root.shape
    if size <= rank:
        return np.linalg.solve((1 + 1e-9) * np.eye(size) - root @ root.T, residuals)
    return residuals + root @ np.linalg.solve((1 + 1e-9) * np.eye(rank) - root.T @ root, root.T @ residuals)
