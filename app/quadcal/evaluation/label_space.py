"""Says how probabilities become an answer: a row gets one of the labels, or any of them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import logit

from quadcal.arrays import Bools, Floats, Ints


class LabelSpace(ABC):
    """Turns probabilities of shape (rows, labels) into answers."""

    # Whether exactly one label is right, so that a row's probabilities add up to one.
    exclusive: ClassVar[bool]

    @abstractmethod
    def given(self, probabilities: Floats, thresholds: Mapping[int, float] = {}) -> Bools:
        """Return a mask of each row's labels. A column in `thresholds` is given where it reaches its own."""

    @abstractmethod
    def answers(self, probabilities: Floats) -> Ints | Bools:
        """Return each row's answer in the form of its true one: a column, or a mask of columns."""

    @abstractmethod
    def confidence(self, probabilities: Floats) -> Floats:
        """Return the probability that each row's whole answer is right."""

    @abstractmethod
    def _rivals(self, probabilities: Floats) -> tuple[Floats, Floats]:
        """Return the pairs of probabilities whose order decides each row's answer."""

    @abstractmethod
    def _logs(self, probabilities: Floats) -> Floats: ...

    def margins(self, probabilities: Floats) -> Floats:
        """Return how far each row is from another answer, in probability."""
        return np.abs(np.subtract(*self._rivals(probabilities))).min(axis=1)

    def doubt(self, probabilities: Floats) -> Floats:
        """Return how near each row is to another answer, from 0 to 1."""
        return 1 - self.margins(probabilities)

    def certainty(self, probabilities: Floats) -> Floats:
        """Return how far each row is from another answer, in log-odds."""
        return np.abs(np.subtract(*map(self._logs, self._rivals(probabilities)))).min(axis=1)

    def differ(self, first: Floats, second: Floats) -> Bools:
        """Return a mask of the rows that get different answers from the two."""
        return (self.given(first) != self.given(second)).any(axis=1)


@dataclass(frozen=True)
class OneOf(LabelSpace):
    """Gives a row its likeliest label."""

    exclusive = True

    def given(self, probabilities: Floats, thresholds: Mapping[int, float] = {}) -> Bools:
        ranks = probabilities.copy()
        for column, threshold in thresholds.items():
            ranks[:, column] = np.where(probabilities[:, column] >= threshold, 2, -1)
        return ranks.argmax(axis=1)[:, None] == np.arange(ranks.shape[1])

    def answers(self, probabilities: Floats) -> Ints:
        return probabilities.argmax(axis=1)

    def confidence(self, probabilities: Floats) -> Floats:
        return probabilities.max(axis=1)

    def _rivals(self, probabilities: Floats) -> tuple[Floats, Floats]:
        top_two = np.partition(probabilities, -2, axis=1)[:, -2:]
        return top_two[:, 1:], top_two[:, :1]

    def _logs(self, probabilities: Floats) -> Floats:
        return np.log(np.maximum(probabilities, 1e-300))


@dataclass(frozen=True)
class AnyOf(LabelSpace):
    """Gives a row each label whose probability reaches that label's threshold."""

    exclusive = False
    thresholds: Floats  # Out of fold, each row has a line of thresholds, which are those of its fold.

    def given(self, probabilities: Floats, thresholds: Mapping[int, float] = {}) -> Bools:
        cuts = self.thresholds.copy()
        cuts[..., list(thresholds)] = list(thresholds.values())
        return probabilities >= cuts

    def answers(self, probabilities: Floats) -> Bools:
        return self.given(probabilities)

    def confidence(self, probabilities: Floats) -> Floats:
        return np.where(self.given(probabilities), probabilities, 1 - probabilities).prod(axis=1)

    def doubt(self, probabilities: Floats) -> Floats:
        # A probability of zero is close to a rare label's threshold, and yet leaves no doubt.
        room = np.where(probabilities < self.thresholds, self.thresholds, 1 - self.thresholds)
        return 1 - (np.abs(probabilities - self.thresholds) / room).min(axis=1)

    def _rivals(self, probabilities: Floats) -> tuple[Floats, Floats]:
        return probabilities, self.thresholds

    def _logs(self, probabilities: Floats) -> Floats:
        return log_odds(probabilities)


def label_space(thresholds: Floats | None) -> LabelSpace:
    return OneOf() if thresholds is None else AnyOf(thresholds)


def log_odds(probabilities: Floats) -> Floats:
    return logit(np.clip(probabilities, 1e-12, 1 - 1e-12))
