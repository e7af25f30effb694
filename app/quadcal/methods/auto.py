"""Implements `auto`, which starts from the labels' names and blends in all that the examples can teach."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field
from scipy.special import log_softmax, softmax
from sklearn.base import clone

from quadcal.arrays import Bools, Floats, Ints
from quadcal.methods.background import Background
from quadcal.methods.base import Method
from quadcal.methods.blend import BlendMethod, Members, blend_logits, blended
from quadcal.methods.blocks import (
    CHEAP,
    COLUMNS,
    EMBEDDINGS,
    ENCODER,
    ENTAILMENT,
    HELPER_BLOCKS,
    NAMES,
    SCORES,
    SIMILARITIES,
    STATES,
    TUNED,
    Blocks,
    label_count,
)
from quadcal.methods.earning import GUESS, earning_weights
from quadcal.methods.gate import Gate, passed_share, sure_above
from quadcal.methods.guessing import corrected, guessed, guessed_with_shares
from quadcal.methods.quadcal import QuadCal
from quadcal.methods.ridge import Ridge
from quadcal.methods.stacking import fit_heads, plain_head, with_plain_head
from quadcal.methods.temperature import TemperatureScaling
from quadcal.methods.texts import MAX_TEXTS, Texts, apply_map
from quadcal.settings import Profile

_SCORE_METHODS = {method.name: method for method in (QuadCal, TemperatureScaling)}
# Three members read the label scores, and share one member's weight. The entailment model joins only where
# it is the best member, and there it is far ahead.
_PRIOR_WEIGHTS = {**dict.fromkeys((SCORES, *_SCORE_METHODS), 1 / 3), ENTAILMENT: 6.0}
# The guess weighs as much as all other members together when there are this many examples of each label,
# counting no more than so many labels.
_EVEN_EXAMPLES, _COUNTED_LABELS = 30, 6
# No other member is fitted while they would have less than this share together.
_MIN_LEARNED_SHARE = 0.25
# The blend cannot learn a label from fewer cross-validated rows than this.
_SCARCE_ROWS = 5


@dataclass(repr=False, eq=False)
class Auto(BlendMethod):
    """Blends a guess from the labels' names with QuadCal, probes and helper models.

    `X` is label scores. With `blocks`, a map from names to widths, it is those blocks side by side:
    `scores`, and any features.
    """

    name = "auto"
    uses_some_labels = True
    stored = (*BlendMethod.stored, "others_", "guesses_", "unseen_", "scarce_", "shares_", "gate_")
    _default_block = SCORES

    encoder: Annotated[bool, Field(description="Use the worker's sentence encoders, if it has any.")] = True
    scores: Annotated[
        bool | None, Field(description="Use the label scores. By default it does, but for the fast profile.")
    ] = None
    blocks: Mapping[str, int] | None = None
    entailment: Annotated[
        bool, Field(description="Try the worker's entailment model, if the task has two fields.")
    ] = True
    priors: Floats | None = None
    background: Background | None = None
    spared: Collection[str] = ()

    def wants(self) -> Collection[str]:
        unwanted = set(self.spared)
        unwanted.update([SCORES] if self.scores is False else ())
        unwanted.update(() if self.encoder else (*EMBEDDINGS, *SIMILARITIES, TUNED))
        unwanted.update(() if self.entailment else [ENTAILMENT])
        return [name for name in (SCORES, *STATES, *HELPER_BLOCKS, *COLUMNS) if name not in unwanted]

    def requires(self) -> Collection[str]:
        return ()

    def min_rows(self, classes: int) -> int:
        return 0

    def with_priors(self, priors: Floats | None) -> Self:
        return clone(self).set_params(priors=priors)

    def sparing(self, blocks: Collection[str]) -> Self:
        return clone(self).set_params(spared=tuple(blocks))

    def for_profile(self, profile: Profile, blocks: Blocks) -> "Auto":
        """Decide whether to read the label scores, which alone need the model's last layers.

        The fast profile leaves them out by default. They are always read if nothing can take their place.
        """
        unwanted = profile == "fast" if self.scores is None else not self.scores
        replacements = set(STATES if self.scores is None else self.wants())
        return clone(self).set_params(scores=not unwanted or replacements.isdisjoint(blocks))

    def bind(self, blocks: Blocks) -> Method:
        return BlendMethod.bind(self.for_profile("standard", blocks), blocks)

    def fitted_on(self, blocks: Blocks, y: Ints, groups: Ints, random: Bools) -> Method:
        fitted = self.bind(blocks)
        fitted.classes_, fitted.n_features_in_ = np.arange(label_count(blocks)), sum(fitted.blocks.values())
        fitted._learn({name: blocks[name] for name in fitted.blocks}, y, groups, random)
        return fitted.set_params(background=None, spared=())

    def reads(self) -> Collection[str]:
        return self._read_by([*self.blend_, *self.ridges_, *self.guesses_, *self._first_members])

    def reads_first(self) -> Collection[str]:
        return self._read_by(self._first_members) if self.gate_ else self.reads()

    def unsure(self, blocks: Blocks) -> Bools:
        if not self.gate_:
            return super().unsure(blocks)
        members = self._members(self._split(self.matrix(blocks)), self._first_members)
        return Gate(**self.gate_).answer(members)[1]

    @property
    def unsure_share(self) -> float:
        return self.gate_["passed"] if self.gate_ else 1.0

    @property
    def _first_members(self) -> Collection[str]:
        return self.gate_["scales"] if self.gate_ else ()

    def _read_by(self, members: Collection[str]) -> list[str]:
        each = (self.guesses_[name]["centres"] if name in self.guesses_ else [name] for name in members)
        return list(dict.fromkeys(SCORES if name in _SCORE_METHODS else name for own in each for name in own))

    def working_bytes(self, rows: int, labels: int, widths: Mapping[str, int]) -> int:
        kept = min(rows, MAX_TEXTS)
        guess = 8 * (12 * kept**2 + (3 * kept + 8 * labels) * sum(widths.values()))
        return max(guess, super().working_bytes(rows, labels, widths))

    def _learn(self, blocks: Blocks, y: Ints, groups: Ints, random: Bools) -> None:
        classes, labelled = len(self.classes_), y >= 0
        counts = np.bincount(y[labelled], minlength=classes)
        others_counts = self.background.counts if self.background else 0 * counts
        self.unseen_ = np.flatnonzero(counts + others_counts == 0)
        self.scarce_: dict[str, Any] | None = None
        self.gate_: dict[str, Any] | None = None
        learned = self._learned_share(int(counts.sum()))
        is_blended = (learned >= _MIN_LEARNED_SHARE or ENTAILMENT in blocks) and len(counts[counts > 0]) > 1
        needs_guess = learned < 1 or len(self.unseen_)
        guesses = self._guesses(blocks, y, groups, random, is_blended) if needs_guess else {}
        first = next(iter(guesses), None)
        self.others_: dict[str, Any] = {}
        self._set_shares(y, random, guesses[first][1] if first else None, learned if is_blended else 0)
        if first and not is_blended:
            self.blend_, self.scales_, self.ridges_ = {first: 1.0}, {first: 1.0}, {}
            self.heads_ = [plain_head(classes)]
        else:
            own = {name: block[labelled] for name, block in blocks.items()}
            numbers = np.unique(groups[labelled], return_inverse=True)[1]
            others = {name: logits[labelled] for name, (_, logits) in guesses.items() if learned < 1}
            others |= self._fit_score_methods(own[SCORES], y[labelled], numbers) if SCORES in own else {}
            others |= {TUNED: own.pop(TUNED).astype(float)} if TUNED in own else {}
            members = self._blend(own, y[labelled], numbers, others)
            scarce = np.flatnonzero((counts < _SCARCE_ROWS) & (others_counts > counts))
            if len(scarce) and self.blend_.keys() - set(EMBEDDINGS):
                # The encoder alone judges these labels, since no other member has read most of their rows.
                self.ridges_ |= members.states([ENCODER])
                self.scarce_ = {"labels": scarce, "temperature": 1 / members.scales[ENCODER]}
            # Few rows cannot yet choose how logits become probabilities.
            self.heads_ = with_plain_head(self.heads_, trust := learned if guesses else 1)
            if not (self.scarce_ or len(self.unseen_)):
                self._add_gate(members, y[labelled], random[labelled], trust)
        kept = [name for name in guesses if name in self.blend_ or name in self._first_members]
        if len(self.unseen_) and guesses and not kept:
            kept = [list(guesses)[-1 if self.blend_.keys() <= CHEAP else 0]]
        self.guesses_ = {name: guesses[name][0] for name in kept}

    def _add_gate(self, members: Members, y: Ints, random: Bools, trust: float) -> None:
        """Let the helper models answer alone where they are sure, if that spares the language model."""
        cheap = {name: logits for name, logits in members.held_out.items() if name in CHEAP}
        if ENTAILMENT not in self.blend_:
            cheap.pop(ENTAILMENT, None)
        if not cheap or self.blend_.keys() <= CHEAP:
            return
        weights = self._weights(cheap, y)
        heads = with_plain_head(fit_heads(blended(cheap, weights), y), trust)
        own_weights = {name: scale / members.scales.get(name, 1) for name, scale in self.scales_.items()}
        first = blend_logits(members.held_out, weights, heads)
        whole = blend_logits(members.held_out, own_weights, self.heads_)
        # The gate is for traffic, whose class shares may not be those of the examples.
        wanted = self.shares_ if self.priors is None else self.priors
        shift = np.log(wanted * len(y) / np.maximum(np.bincount(y, minlength=len(wanted)), 0.5))
        shift *= self.priors is not None or not random.all()
        first, whole, counts = first[random] + shift, whole[random] + shift, np.exp(shift)[y[random]]
        if (threshold := sure_above(first, whole, counts)) is not None:
            passed = passed_share(first, threshold, counts)
            self.gate_ = Gate(members.scaled(weights), heads, shift, threshold, passed)._asdict()
            self.ridges_ |= members.states(weights)

    def _learned_share(self, rows: int) -> float:
        """Return the share of the blend that the members besides the guess start with."""
        rows += self.background.rows if self.background else 0
        even = _EVEN_EXAMPLES * min(len(self.classes_), _COUNTED_LABELS)
        return rows / (rows + even * max(1 - rows / MAX_TEXTS, 0))

    def _guesses(
        self, blocks: Blocks, y: Ints, groups: Ints, random: Bools, has_choice: bool
    ) -> dict[str, tuple[dict[str, Any], Floats]]:
        """Return the guess from all models, and the encoders' own, so that a blend may drop the others."""
        classes, found = len(self.classes_), {}
        own = {name: blocks[name] for name in (*EMBEDDINGS, *SIMILARITIES) if name in blocks}
        whole = {name: block for name, block in blocks.items() if name not in (ENTAILMENT, TUNED, *COLUMNS)}
        if not whole or (SCORES in blocks and blocks[SCORES].shape[1] != classes):
            return {}
        sources = {GUESS: whole} if whole.keys() != own.keys() else {}
        for name, used in (sources | ({NAMES: own} if own and (has_choice or not sources) else {})).items():
            texts = Texts(used, classes, groups, y >= 0)
            known, drawn = y[texts.rows][y[texts.rows] >= 0], random[texts.rows][y[texts.rows] >= 0]
            if len(known) == len(texts):
                guess = guessed(texts)
            elif self.priors is None:
                guess = guessed_with_shares(texts, np.bincount(known[drawn], minlength=classes).astype(float))
            else:
                guess = guessed(texts, self.priors)
            found[name] = texts.stored(corrected(guess, texts, known, drawn))
        return found

    def _set_shares(self, y: Ints, random: Bools, guess: Floats | None, learned: float) -> None:
        """Record the class shares that are built into the probabilities."""
        drawn = y[(y >= 0) & (random | ~(random & (y >= 0)).any())]
        shares = np.maximum(np.bincount(drawn, minlength=len(self.classes_)), 0.5)
        self.shares_ = shares / shares.sum()
        if guess is not None:
            implied = softmax(guess[random | ~random.any()], axis=1).mean(axis=0) + 1e-9
            implied = self.priors if self.priors is not None and (y < 0).any() else implied
            self.shares_ = learned * self.shares_ + (1 - learned) * implied / np.sum(implied)

    def _regress(self, name: str, block: Floats, targets: Floats, groups: Ints) -> tuple[Ridge, Floats]:
        if self.background and name in self.background.sums:
            return self.background.fit(name, block, targets, groups)
        return super()._regress(name, block, targets, groups)

    def _prepared(self, name: str, block: Floats) -> Floats:
        return log_softmax(block.astype(float), axis=1) if name == SCORES else block

    def _prior_weights(self, members: Sequence[str], rows: int) -> Floats:
        weights = np.array([_PRIOR_WEIGHTS.get(name, 1.0) for name in members])
        if len(members) > 1 and (guess := next((name for name in (GUESS, NAMES) if name in members), None)):
            weights[place := members.index(guess)] = 0
            weights[place] = weights.sum() * (1 / self._learned_share(rows) - 1)
        return weights

    def _weights(self, held_out: Blocks, y: Ints) -> dict[str, float]:
        return earning_weights(held_out, y, lambda members: BlendMethod._weights(self, members, y))

    def _fit_score_methods(self, scores: Floats, y: Ints, groups: Ints) -> Blocks:
        quadcal = QuadCal().fit(scores := scores.astype(float), y, groups)
        own = quadcal.held_out(scores, np.searchsorted(quadcal.classes_, y), groups)
        held_out, self.others_[quadcal.name] = {quadcal.name: self._logs(quadcal, own)}, quadcal.state()
        # One parameter cannot overfit, so in-sample predictions can replace held-out ones.
        if scores.shape[1] == len(self.classes_):
            scaling = TemperatureScaling().fit(scores, y)
            held_out[scaling.name] = self._logs(scaling, scaling.predict_proba(scores))
            self.others_[scaling.name] = scaling.state()
        return held_out

    def _logs(self, member: Method, probabilities: Floats) -> Floats:
        """Return a member's log-probabilities with a floor, so that it cannot rule a label out."""
        whole = np.full((len(probabilities), len(self.classes_)), 1e-3 / len(self.classes_))
        whole[:, member.classes_] += probabilities
        return np.log(whole)

    def _members(self, blocks: Blocks, names: Collection[str]) -> Blocks:
        """Return the outputs of the members that have these names."""
        members = {name: apply_map(guess, blocks) for name, guess in self.guesses_.items() if name in names}
        for name in self.others_.keys() & names:
            member = _SCORE_METHODS[name].from_state(self.others_[name])
            members[name] = self._logs(member, member.predict_proba(blocks[SCORES]))
        return members | ({TUNED: blocks[TUNED]} if TUNED in names else {}) | self._regressed(blocks, names)

    def _logits(self, X: Floats) -> Floats:
        blocks = self._split(X)
        members = self._members(blocks, {*self.blend_, *self.guesses_, *self._first_members})
        logits = blend_logits(members, self.scales_, self.heads_)
        if self.gate_:
            first, unsure = Gate(**self.gate_).answer(members)
            return np.where(unsure[:, None], logits, first)
        if scarce := self.scarce_:
            own = Ridge(**self.ridges_[ENCODER]).predict(blocks[ENCODER]) / scarce["temperature"]
            logits = _deferring(logits, own, scarce["labels"])
        # Only the guess knows a label that has no example.
        return (
            _deferring(logits, members[next(iter(self.guesses_))], self.unseen_) if self.guesses_ else logits
        )


def _deferring(logits: Floats, judge: Floats, labels: Ints) -> Floats:
    """Give some labels a judge's probabilities. The `logits` divide the rest among the others."""
    if not 0 < len(labels) < logits.shape[1]:
        return logits
    found, others = log_softmax(judge, axis=1), np.setdiff1d(np.arange(logits.shape[1]), labels)
    rest = np.logaddexp.reduce(found[:, others], axis=1)
    found[:, others] = log_softmax(logits[:, others], axis=1) + rest[:, None]
    return found
