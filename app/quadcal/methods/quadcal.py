"""Implements QuadCal: quadratic discriminant analysis on label log-probabilities."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field
from scipy.special import log_softmax, softmax

from quadcal.arrays import Floats, Ints
from quadcal.errors import Notice, listed, quoted
from quadcal.methods.base import Method
from quadcal.methods.folds import folds, separate_groups
from quadcal.methods.gaussians import Gaussians
from quadcal.methods.tempering import best_temperature

# This shrinkage is so large that every class gets the pooled covariance.
POOLED = 1e12

Temperature = Annotated[
    Annotated[float, Field(ge=1e-6)] | Literal["auto"],
    Field(description="Divides the discriminants; auto chooses it by cross-validation."),
]
Normalize = Annotated[bool, Field(description="Normalise the scores over the labels first.")]

_SHRINKAGES = (POOLED, 100.0, 30.0, 10.0, 3.0)
_RIDGES = (0.0, 0.003, 0.03, 0.3, 3.0)
_FOLDS = 5
_MAX_HELD_OUT_ROWS = 1000


class _Trial(NamedTuple):
    loss: float
    ridge: float
    shrinkage: float
    temperature: float


@lru_cache(maxsize=4096)
def _searches(digest: bytes) -> dict[object, list[_Trial]]:
    """Return the best trial of each search that was made on the data with this digest, to read or add to.

    The search takes most of a fit's time. The report's ranking repeats it on every fold for `auto`, of
    which QuadCal is a member, and so does a refit.
    """
    return {}


class GaussianMethod(Method):
    """Fits class Gaussians, and chooses any setting left at "auto" by cross-validation."""

    learns_shares = True
    supports = frozenset({"plane"})
    stored = ("ridge_", "shrinkage_", "temperature_", "gaussians_")

    shrinkage: float | Literal["auto"]
    temperature: float | Literal["auto"]
    normalize: bool

    def working_bytes(self, rows: int, labels: int, widths: Mapping[str, int]) -> int:
        return 8 * (16 * rows * labels + 12 * labels**2)

    def held_out(self, X: Floats, y: Ints, groups: Ints) -> Floats:
        """Return out-of-fold probabilities for the training rows, with the settings chosen on them."""
        logits = np.zeros((len(X), len(self.classes_)))
        for held, scores in self._out_of_fold(
            self._features(X), y, groups, self.ridge_, np.array([self.shrinkage_])
        ):
            logits[held] = scores[0]
        return softmax(logits / self.temperature_, axis=1)

    def _fit(self, X: Floats, y: Ints, groups: Ints | None) -> None:
        X = self._features(X)
        shrinkages = np.array(_SHRINKAGES if self.shrinkage == "auto" else [self.shrinkage], dtype=float)
        ridges = _RIDGES if self.shrinkage == "auto" else (0.0,)
        trials = []
        if "auto" in (self.shrinkage, self.temperature):
            groups = separate_groups(X, y) if groups is None else groups
            known = _searches(hashlib.sha256(b"".join(own.tobytes() for own in (X, y, groups))).digest())
            if (key := (X.shape, len(self.classes_), self.shrinkage)) not in known:
                found = (own for ridge in ridges for own in self._trials(X, y, groups, ridge, shrinkages))
                known[key] = sorted(found, key=lambda trial: trial.loss)[:1]
            trials = known[key]
        # With too few rows to hold any out, the most cautious settings are used.
        best = trials[0] if trials else _Trial(0, ridges[-1], shrinkages[0], 1)
        self.ridge_, self.shrinkage_ = best.ridge, float(best.shrinkage)
        self.temperature_ = float(best.temperature if self.temperature == "auto" else self.temperature)
        self.gaussians_ = Gaussians.fit(X, y, len(self.classes_), self.ridge_)._asdict()

    def _trials(self, X: Floats, y: Ints, groups: Ints, ridge: float, shrinkages: Floats) -> Iterator[_Trial]:
        logits, truth = [], np.empty(0, dtype=int)
        for held, scores in self._out_of_fold(X, y, groups, ridge, shrinkages):
            # A row whose class was absent from the training rows says nothing about the settings.
            seen = np.isfinite(scores[0, np.arange(len(held)), y[held]])
            logits.append(scores[:, seen])
            truth = np.append(truth, y[held][seen])
            if len(truth) >= _MAX_HELD_OUT_ROWS:
                break
        for shrinkage, scores in zip(shrinkages, np.concatenate(logits, axis=1) if len(truth) else []):
            temperature, loss = best_temperature(scores, truth)
            # The loss is rounded, so that noise in the last digits cannot break a tie.
            yield _Trial(round(loss, 4), ridge, shrinkage, temperature)

    def _out_of_fold(
        self, X: Floats, y: Ints, groups: Ints, ridge: float, shrinkages: Floats
    ) -> Iterator[tuple[Ints, Floats]]:
        for train, held in folds(y, groups, _FOLDS):
            if len(train):
                gaussians = Gaussians.fit(X[train], y[train], len(self.classes_), ridge)
                yield held, gaussians.discriminants(X[held], shrinkages)

    def _logits(self, X: Floats) -> Floats:
        gaussians = Gaussians(**self.gaussians_)
        return gaussians.discriminants(self._features(X), np.array([self.shrinkage_]))[0] / self.temperature_

    def _features(self, X: Floats) -> Floats:
        return log_softmax(X, axis=1) if self.normalize else X


@dataclass(repr=False, eq=False)
class QuadCal(GaussianMethod):
    """Fits a Gaussian for each class to the label scores, and predicts the likeliest class.

    `QuadCal(shrinkage=0, normalize=True, temperature=1)` is the method as published.
    """

    name = "quadcal"
    chooses = ("shrinkage", "temperature")

    shrinkage: Annotated[
        Annotated[float, Field(ge=0, le=POOLED)] | Literal["auto"],
        Field(description="Rows' worth of pooled covariance added to each class; auto cross-validates it."),
    ] = "auto"
    temperature: Temperature = "auto"
    normalize: Normalize = False

    def notices(self, labels: Sequence[str]) -> list[Notice]:
        singular = self.classes_[Gaussians(**self.gaussians_).singular()]
        if self.shrinkage_ > 0 or not len(singular):
            return []
        detail = (
            f"The covariance of {listed(quoted(labels[label]) for label in singular)} has no inverse, so a "
            "millionth of the pooled covariance was added."
        )
        return [Notice("singular_covariance", detail, "Add examples, or leave shrinkage at auto.")]
