"""Classifies texts from the labels' names alone, and corrects that guess by however many labels there are."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from quadcal.arrays import Bools, Floats, Ints
from quadcal.methods.blocks import ENCODER, NAMES, SCORES, STATES, Blocks

# Label scores, and the method's own answers, are trusted less, the more labels there are beyond this.
_FEW_LABELS = 8
# With fewer texts than this for each label, a regression on them mostly spreads their errors.
_ENOUGH_TEXTS = 25
_ROUNDS, _SHARPNESS = 3, 3.0
# The first guess always keeps at least this share, so that learning from its own answers cannot run away.
_ANCHOR = 0.45
_VIEW_RIDGE, _TEXT_RIDGE, _LABEL_RIDGE = 3.0, 5.0, 0.5
# A guess's logits have this spread, and the correction has this weight until the labels show a better one.
_SPREAD, _CORRECTION_WEIGHT = 1.5, 5.0
_BIAS_VARIANCE = 0.3


@dataclass(frozen=True)
class Logits:
    """Holds a linear map of the features, and its value for each text when that text is left out."""

    weights: Floats
    offsets: Floats
    held_out: Floats

    def __add__(self, other: Self) -> "Logits":
        return Logits(
            self.weights + other.weights, self.offsets + other.offsets, self.held_out + other.held_out
        )

    def __rmul__(self, factor: float) -> "Logits":
        return Logits(factor * self.weights, factor * self.offsets, factor * self.held_out)

    def shifted(self, offsets: Floats) -> "Logits":
        return Logits(self.weights, self.offsets + offsets, self.held_out + offsets)

    def standard(self) -> "Logits":
        """Return it with each label's mean at zero, as batch calibration does, and with unit spread."""
        centred = self.shifted(-self.held_out.mean(axis=0))
        return 1 / max(float(centred.held_out.std()), 1e-9) * centred


class Texts:
    """Holds the normalised features of some texts, and regresses on them."""

    def __init__(self, blocks: Blocks) -> None:
        self.X = np.hstack(list(blocks.values()))
        self._owners = np.repeat(list(blocks), [block.shape[1] for block in blocks.values()])
        self.blocks, self.labels = blocks.keys(), blocks[SCORES].shape[1]
        self.views = [name for name in blocks if name not in (SCORES, NAMES)] or [SCORES]

    def column_by_column(self, block: str) -> Logits:
        """Return a block that has a column for each label as logits."""
        weights = np.zeros((self.X.shape[1], self.labels))
        weights[self._owners == block] = np.eye(self.labels)
        return Logits(weights, np.zeros(self.labels), self.X[:, self._owners == block])

    def regress(
        self, views: Collection[str], targets: Floats, ridge: float, rows: Ints | None = None, bias: float = 0
    ) -> Logits:
        """Fit a ridge regression from those blocks to the `targets` of some `rows`, or of all."""
        columns, known = np.isin(self._owners, list(views)), np.arange(len(self.X)) if rows is None else rows
        X = self.X[:, columns]
        centre, size = X.mean(axis=0), float(X.var(axis=0).sum()) or 1.0
        X -= centre
        inverse = np.linalg.inv(X[known] @ X[known].T / size + bias + ridge * np.eye(len(known)))
        dual, weights = inverse @ targets, np.zeros((self.X.shape[1], self.labels))
        weights[columns] = X[known].T @ dual / size
        offsets = bias * dual.sum(axis=0) - centre @ weights[columns]
        held_out = self.X @ weights + offsets
        held_out[known] = targets - dual / inverse.diagonal()[:, None]
        return Logits(weights, offsets, held_out)


def guessed(texts: Texts, priors: Floats | None) -> Logits:
    """Add the language model's scores to the encoder's similarities, and smooth them over the texts."""
    few_labels = min(_FEW_LABELS / texts.labels, 1)
    enough_texts = min(len(texts.X) / (_ENOUGH_TEXTS * texts.labels), 1)
    first = few_labels * _vouched_for(texts, SCORES, [ENCODER], enough_texts)
    if NAMES in texts.blocks:
        first += _vouched_for(texts, NAMES, STATES, enough_texts)
    guess = first = first.standard()
    share = (1 - _ANCHOR) * few_labels * enough_texts
    for _ in range(_ROUNDS if texts.views != [SCORES] else 0):
        answers = softmax(_balanced(_SHARPNESS * guess, priors).held_out, axis=1)
        learned = texts.regress(texts.views, answers - answers.mean(axis=0), _TEXT_RIDGE).standard()
        guess = ((1 - share) * first + share * learned).standard()
    return _balanced(_SPREAD * guess, priors)


def corrected(guess: Logits, texts: Texts, y: Ints, random: Bools) -> Logits:
    """Add a Gaussian process on the guess's errors, which is zero with no labels and local with few."""
    if not len(rows := np.flatnonzero(y >= 0)):
        return guess
    truth = np.eye(texts.labels)[y[rows]]
    errors = truth - softmax(guess.held_out[rows], axis=1)
    # Examples of only some labels must not teach it that the others are rare, or that the guess is poor.
    covered = float(truth.any(axis=0).mean()) ** 2
    bias = _BIAS_VARIANCE * covered * max(float(random[rows].mean()), 0.5)
    correction = (
        _CORRECTION_WEIGHT
        * np.sqrt(covered).item()
        * texts.regress(texts.views, errors, _LABEL_RIDGE, rows, bias)
    )
    members = np.array([guess.held_out[rows], correction.held_out[rows]])

    def loss(logs: Floats) -> tuple[float, Floats]:
        found = log_softmax(np.tensordot(np.exp(logs), members, 1), axis=1)
        slopes = np.tensordot(members, np.exp(found) - truth) * np.exp(logs)
        return logs @ logs / 2 - covered**4 * np.vdot(found, truth), logs + covered**4 * slopes

    ours, theirs = np.exp(minimize(loss, np.zeros(2), jac=True, bounds=[(-4, 4)] * 2).x).tolist()
    return ours * guess + theirs * correction


def _vouched_for(texts: Texts, block: str, other_views: Collection[str], weight: float) -> Logits:
    """Return a block's logits plus the part of them that the other model's features can predict."""
    own = texts.column_by_column(block).standard()
    if not (views := texts.blocks & other_views):
        return own
    return (own + weight * texts.regress(views, own.held_out, _VIEW_RIDGE).standard()).standard()


def _balanced(logits: Logits, priors: Floats | None) -> Logits:
    """Shift the logits until the texts' mean probabilities are the `priors`."""
    if priors is None:
        return logits
    offsets = np.zeros(len(priors))
    for _ in range(50):
        offsets += np.log(
            priors / np.maximum(softmax(logits.held_out + offsets, axis=1).mean(axis=0), 1e-300)
        )
    return logits.shifted(offsets)
