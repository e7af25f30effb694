"""Fits one Gaussian for each class, with covariances that can be shrunk towards the pooled one."""

from typing import NamedTuple, Self

import numpy as np

from quadcal.arrays import Bools, Floats, Ints

# Variances are relative to the data's own, so neither constant depends on the scale of the scores.
_SINGULAR = 1e-12
_JITTER = 1e-6


class Gaussians(NamedTuple):
    """Holds the Gaussians in coordinates where the pooled covariance is the identity.

    In these whitened coordinates, shrinking adds a constant. The fields' names are keys of the stored format.
    """

    centre: Floats
    whitener: Floats  # (features, dimensions)
    counts: Ints
    means: Floats  # (classes, dimensions)
    axes: list[Floats]  # for each class, the eigenvectors of its scatter matrix, as rows
    scatters: list[Floats]  # and their eigenvalues

    @classmethod
    def fit(cls, X: Floats, y: Ints, classes: int, ridge: float = 0.0) -> Self:
        """Fit the Gaussians. `ridge` adds that share of each feature's variance to the pooled covariance."""
        centre, spread = X.mean(axis=0), X.std(axis=0)
        varies = spread > 1e-12 * np.abs(X).max(axis=0)
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
        standard = (X - centre) * scale
        # Directions in which no row differs from another carry no information.
        variances, directions = np.linalg.eigh(standard.T @ standard / len(X))
        basis = directions[:, variances > _SINGULAR]
        reduced = standard @ basis

        counts = np.bincount(y, minlength=classes)
        means = np.eye(classes)[y].T @ reduced / np.maximum(counts, 1)[:, None]
        residuals = reduced - means[y]
        pooled = residuals.T @ residuals / max(len(X) - np.count_nonzero(counts), 1)
        variances, directions = np.linalg.eigh(pooled)
        rotation = directions / np.sqrt(np.where(variances > _SINGULAR, variances, _JITTER) + ridge)

        axes, scatters = [], []
        for label in range(classes):
            _, roots, class_axes = np.linalg.svd(residuals[y == label] @ rotation, full_matrices=False)
            axes.append(class_axes)
            scatters.append(roots**2)
        return cls(centre, scale[:, None] * basis @ rotation, counts, means @ rotation, axes, scatters)

    def singular(self) -> Bools:
        """Return a mask of the classes whose covariance has no inverse."""
        dimensions = self.means.shape[1]
        return np.array(
            [np.sum(values > _SINGULAR * values.max(initial=1)) < dimensions for values in self.scatters]
        )

    def covariances(self, shrinkage: float) -> list[Floats]:
        """Return each class's covariance, in whitened coordinates."""
        identity = np.eye(self.means.shape[1])
        return [
            (axes.T * scatter @ axes + shrinkage * identity) / max(count - 1 + shrinkage, 1e-9)
            for axes, scatter, count in zip(self.axes, self.scatters, self.counts)
        ]

    def discriminants(self, X: Floats, shrinkages: Floats) -> Floats:
        """Return log prior - log|C| / 2 - (x - m)' C^-1 (x - m) / 2, of shape (shrinkages, rows, classes).

        A class of n rows has C = (scatter + shrinkage * pooled) / (n - 1 + shrinkage).
        """
        points = (X - self.centre) @ self.whitener
        result = np.full((len(shrinkages), len(X), len(self.counts)), -np.inf)
        singular = self.singular()
        for label in np.flatnonzero(self.counts):
            degrees = self.counts[label] - 1
            added = np.maximum(shrinkages, _JITTER * max(degrees, 1)) if singular[label] else shrinkages
            divisors = np.where(degrees + shrinkages > 0, degrees + shrinkages, 1)
            variances = (self.scatters[label] + added[:, None]) / divisors[:, None]
            offsets = points - self.means[label]
            along = (offsets @ self.axes[label].T) ** 2
            distances = (1 / variances) @ along.T
            log_determinants = np.log(variances).sum(axis=1)
            # With fewer rows than dimensions, the remaining directions have only the added variance.
            if unseen := points.shape[1] - along.shape[1]:
                distances += np.outer(divisors / added, (offsets**2).sum(axis=1) - along.sum(axis=1))
                log_determinants += unseen * np.log(added / divisors)
            prior = np.log(self.counts[label] / self.counts.sum())
            result[:, :, label] = prior - (log_determinants[:, None] + distances) / 2
        return result
