"""Classifies texts from the labels' names alone, and corrects that guess by however many labels there are."""

from collections.abc import Collection

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax

from quadcal.arrays import Bools, Floats, Ints
from quadcal.methods.blocks import EMBEDDINGS, SCORES, SIMILARITIES, STATES
from quadcal.methods.texts import Logits, Texts

# Label scores, and the method's own answers, are trusted less, the more labels there are beyond this.
_FEW_LABELS = 8
# With fewer texts than this for each label, a regression on them mostly spreads their errors.
_ENOUGH_TEXTS = 25
_ROUNDS, _SHARPNESS = 3, 3.0
# The first guess always keeps at least this share, so that learning from its own answers cannot run away.
_ANCHOR = 0.45
_VIEW_RIDGE, _TEXT_RIDGE, _LABEL_RIDGE = 3.0, 5.0, 0.3
# A guess's logits have this spread, and the correction has this weight until the labels show a better one.
_SPREAD, _CORRECTION_WEIGHT, _WEIGHT_PRECISION = 1.4, 5.0, 3.0
_BIAS_VARIANCE = 0.3
# However many examples there are, the labels that have none keep this share together.
_UNSEEN_SHARE = 0.03
# The estimate of the class shares starts as if it had seen this many texts of each label.
_PRIOR_TEXTS = 3
# Of two labels, each is also tried as one that is this rare. That must be more likely by this many nats.
_RARE, _RARE_MARGIN = 0.1, 3.0


def guessed(texts: Texts, shares: Floats | None = None) -> Logits:
    """Return the guess for texts that have these class shares, or else equal ones."""
    return _balanced(_spread(texts) * _self_trained(texts, _first_guess(texts), shares), shares)


def guessed_with_shares(texts: Texts, counts: Floats) -> Logits:
    """Return the guess, with class shares that are estimated from it and from the `counts` of random labels.

    Where one label is rare, its texts stand apart from the bulk, and a mixture shows that.
    """
    first, equal = _first_guess(texts), np.full(texts.labels, 1 / texts.labels)
    starts = [None, *([np.array([_RARE, 1 - _RARE]), np.array([1 - _RARE, _RARE])] * (texts.labels == 2))]
    # Someone may have begun by labelling only some kinds of text.
    trials, counts = [], counts * np.mean(counts > 0) ** 4
    for start in starts:
        guess = _self_trained(texts, first, start)
        shares, likelihood = _mixture_shares(guess.held_out, _PRIOR_TEXTS + counts)
        trials.append((likelihood - _RARE_MARGIN * (start is not None), shares, guess))
    _, shares, guess = max(trials, key=lambda trial: trial[0])
    trust = _enough_texts(texts)
    return _balanced(_spread(texts) * guess, trust * shares + (1 - trust) * equal)


def corrected(guess: Logits, texts: Texts, y: Ints, random: Bools) -> Logits:
    """Add a Gaussian process on the guess's errors for the first texts, whose labels are `y`.

    It changes the guess for texts that are like those, and for all texts only as the labels grow in number.
    """
    if not (count := len(y)):
        return guess
    truth = np.eye(texts.labels)[y]
    # Examples of only some labels must not teach it that the others are rare, or that the guess is poor.
    covered = float(truth.any(axis=0).mean()) ** 2
    bias = _BIAS_VARIANCE * covered * max(float(random.mean()), 0.5)
    learned = texts.regress(texts.views, truth - softmax(guess.held_out[:count], axis=1), _LABEL_RIDGE, bias)
    correction = _CORRECTION_WEIGHT * np.sqrt(covered).item() * learned
    members = np.array([guess.held_out[:count], correction.held_out[:count]])

    def loss(logs: Floats) -> tuple[float, Floats]:
        found = log_softmax(np.tensordot(np.exp(logs), members, 1), axis=1)
        slopes, pull = np.tensordot(members, np.exp(found) - truth) * np.exp(logs), _WEIGHT_PRECISION * logs
        return pull @ logs / 2 - covered**4 * np.vdot(found, truth), pull + covered**4 * slopes

    ours, theirs = np.exp(minimize(loss, np.zeros(2), jac=True, bounds=[(-4, 4)] * 2).x).tolist()
    seen = truth.sum(axis=0) > 0
    return _with_room_for_unseen(ours * guess + theirs * correction.only(seen), seen, count, covered)


def _with_room_for_unseen(logits: Logits, seen: Bools, count: int, trust: float) -> Logits:
    """Shift the labels that none of the first `count` texts has, until they take a small share of those.

    The examples show only that such a label is rare. Which texts have it is left to the guess.
    """
    if seen.all():
        return logits
    odds, factors = softmax(logits.held_out[:count], axis=1) + 1e-100, np.ones(len(seen))
    share = max(1 / (count + len(seen)), _UNSEEN_SHARE / np.count_nonzero(~seen))
    for _ in range(50):
        factors[~seen] = share / np.mean(odds / (odds @ factors)[:, None], axis=0)[~seen]
    return logits.shifted(trust * np.log(factors))


def _spread(texts: Texts) -> float:
    """Return the spread of the logits. Few texts understate that of new ones."""
    return _SPREAD * (len(texts) / (len(texts) + 2)) ** 0.5


def _enough_texts(texts: Texts) -> float:
    return min(len(texts) / (_ENOUGH_TEXTS * texts.labels), 1)


def _first_guess(texts: Texts) -> Logits:
    """Add the language model's scores to the encoders' similarities."""
    first = texts.zero()
    if SCORES in texts.blocks:
        scores = _vouched_for(texts, texts.column_by_column(SCORES), EMBEDDINGS)
        first += min(_FEW_LABELS / texts.labels, 1) * scores
    if names := [texts.column_by_column(name).standard() for name in SIMILARITIES if name in texts.blocks]:
        first += len(names) ** 0.25 * _vouched_for(texts, sum(names, texts.zero()), STATES)
    return first.standard()


def _vouched_for(texts: Texts, logits: Logits, other_views: Collection[str]) -> Logits:
    """Return the logits plus the part of them that another model's features can predict."""
    own = logits.standard()
    if not (views := [name for name in other_views if name in texts.blocks]):
        return own
    predicted = texts.regress(views, own.held_out, _VIEW_RIDGE).standard()
    return (own + _enough_texts(texts) * predicted).standard()


def _self_trained(texts: Texts, first: Logits, shares: Floats | None) -> Logits:
    """Smooth a guess over the texts, by learning its answers and predicting each from the others."""
    guess, share = first, (1 - _ANCHOR) * min(_FEW_LABELS / texts.labels, 1) * _enough_texts(texts)
    for _ in range(_ROUNDS if texts.views != [SCORES] else 0):
        answers = softmax(_balanced(_SHARPNESS * guess, shares).held_out, axis=1)
        learned = texts.regress(texts.views, answers - answers.mean(axis=0), _TEXT_RIDGE).standard()
        guess = ((1 - share) * first + share * learned).standard()
    return guess


def _mixture_shares(logits: Floats, prior: Floats) -> tuple[Floats, float]:
    """Fit a mixture in which a text's own label raises that label's logit. Return its shares and evidence."""
    (rows, labels), squares = logits.shape, (logits**2).sum(axis=1)[:, None]
    chances = softmax(_SHARPNESS * logits, axis=1)
    for _ in range(30):
        found, shares = chances.mean(axis=0), (chances.sum(axis=0) + prior) / (rows + prior.sum())
        rise = max(np.vdot(chances - found, logits) / (rows * (1 - found @ found) + 1e-9), 1e-3)
        means = rise * (np.eye(labels) - found)
        distances = squares - 2 * rise * (logits - (logits @ found)[:, None]) + (means**2).sum(axis=1)
        variance = max(np.vdot(chances, distances) / (rows * (labels - 1)), 1e-6)
        joint = np.log(shares) - distances / (2 * variance) - (labels - 1) / 2 * np.log(variance)
        chances = softmax(joint, axis=1)
    return shares, float(logsumexp(joint, axis=1).sum() + prior @ np.log(shares))


def _balanced(logits: Logits, shares: Floats | None) -> Logits:
    """Shift the logits until the texts' mean probabilities are the `shares`."""
    if shares is None:
        return logits
    odds, factors = softmax(logits.held_out, axis=1) + 1e-100, np.ones(len(shares))
    for _ in range(50):
        factors = shares / np.mean(odds / (odds @ factors)[:, None], axis=0)
    return logits.shifted(np.log(factors / factors.max()))
