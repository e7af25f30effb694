"""QuadCal: quadratic discriminant analysis on label log-probabilities."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.special import log_softmax

from quadcal.arrays import Floats, Ints
from quadcal.errors import Notice, listed, quoted
from quadcal.methods.base import Method
from quadcal.methods.folds import folds, groups_by_scores
from quadcal.methods.gaussians import Gaussians
from quadcal.methods.tempering import best_temperature

# So many rows' worth of pooled covariance that a class's own counts for nothing.
POOLED = 1e12

Temperature = Annotated[
    Annotated[float, Field(ge=1e-6)] | Literal["auto"],
    Field(description="Divides the discriminants; auto chooses it by cross-validation."),
]
Normalize = Annotated[bool, Field(description="Normalise the scores over the labels first.")]

_SHRINKAGES = (POOLED, 100.0, 30.0, 10.0, 3.0)
_RIDGES = (0.0, 0.003, 0.03, 0.3)
_FOLDS = 5
_MAX_HELD_OUT_ROWS = 1000


class GaussianMethod(Method):
    shrinkage: float | Literal["auto"]
    temperature: float | Literal["auto"]
    normalize: bool

    def _fit(self, X: Floats, y: Ints, groups: Ints | None) -> None:
        X = self._features(X)
        shrinkages = np.array(_SHRINKAGES if self.shrinkage == "auto" else [self.shrinkage], dtype=float)
        ridges = _RIDGES if self.shrinkage == "auto" else (0.0,)
        ridge, self.shrinkage_, self.temperature_ = (
            ridges[-1],
            float(shrinkages[0]),
            self._fixed_temperature(),
        )
        if "auto" in (self.shrinkage, self.temperature):
            groups = groups_by_scores(X) if groups is None else groups
            if trials := [trial for r in ridges for trial in self._trials(X, y, groups, r, shrinkages)]:
                # Rounded, so that noise in the last digits cannot break a tie.
                _, ridge, self.shrinkage_, self.temperature_ = min(
                    trials, key=lambda trial: round(trial[0], 4)
                )
        self.gaussians_ = asdict(Gaussians.fit(X, y, len(self.classes_), ridge))

    def _trials(
        self, X: Floats, y: Ints, groups: Ints, ridge: float, shrinkages: Floats
    ) -> list[tuple[float, float, float, float]]:
        """Cross-validated (loss, ridge, shrinkage, temperature) for each shrinkage."""
        logits, truths = [], []
        for train, held in folds(y, groups, _FOLDS):
            # A row whose class is absent from the training rows says nothing about the settings.
            held = held[np.isin(y[held], y[train])]
            if len(held) and sum(map(len, truths)) < _MAX_HELD_OUT_ROWS:
                gaussians = Gaussians.fit(X[train], y[train], len(self.classes_), ridge)
                logits.append(gaussians.discriminants(X[held], shrinkages))
                truths.append(y[held])
        if not truths:
            return []
        trials = []
        truth = np.concatenate(truths)
        for shrinkage, own in zip(shrinkages, np.concatenate(logits, axis=1)):
            temperature, loss = best_temperature(own, truth)
            if self.temperature != "auto":
                temperature = self.temperature
            trials.append((loss, ridge, float(shrinkage), temperature))
        return trials

    def _logits(self, X: Floats) -> Floats:
        gaussians = Gaussians(**self.gaussians_)
        return gaussians.discriminants(self._features(X), np.array([self.shrinkage_]))[0] / self.temperature_

    def _features(self, X: Floats) -> Floats:
        return log_softmax(X, axis=1) if self.normalize else X

    def _fixed_temperature(self) -> float:
        return 1.0 if self.temperature == "auto" else self.temperature


@dataclass(repr=False, eq=False)
class QuadCal(GaussianMethod):
    """A Gaussian for each class over the label scores; the likeliest class wins.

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
            "millionth of the pooled covariance was added. Add examples, or leave shrinkage at auto."
        )
        return [Notice("singular_covariance", detail)]
