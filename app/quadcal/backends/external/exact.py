"""Supports servers that take token ids and return any token's log-probability.

They are sent the same tokens as the torch engine reads.
"""

import hashlib
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from quadcal.arrays import Floats
from quadcal.backends.external.base import ExternalScorer, InputScores
from quadcal.backends.external.tokenizer import ExternalTokenizer
from quadcal.backends.external.values import IMPOSSIBLE, as_integer
from quadcal.errors import InvalidInput
from quadcal.failures import RequestRefused
from quadcal.scoring.base import Rendering, ScoreQuery
from quadcal.scoring.encoding import PromptEncoder, open_answer_channel
from quadcal.scoring.labels import check_distinct, label_scores
from quadcal.scoring.tree import Tokens
from quadcal.settings import ModelSettings, WorkerSettings
from quadcal.task.precomputed import missing_score
from quadcal.task.prompt import Fields, Message

# These stop a chat template from enabling reasoning or printing today's date.
TEMPLATE_ARGUMENTS = {"enable_thinking": False, "date_string": "01 Jan 2025"}

# This maps each path of tokens after the context to the next tokens whose log-probabilities are needed.
Branches = Mapping[Tokens, Sequence[int]]
TokenLogProbs = dict[tuple[Tokens, int], float]


class ExactScorer(ExternalScorer):
    """Computes exact label scores from the log-probabilities that a server gives for chosen tokens."""

    def __init__(self, worker: WorkerSettings, model: ModelSettings) -> None:
        super().__init__(worker, model)
        self._context_tokens = model.max_context_tokens
        self._reset()

    @abstractmethod
    def _tokenize(self, text: str, add_special: bool) -> Sequence[int]: ...

    @abstractmethod
    def _detokenize(self, tokens: Sequence[int]) -> str: ...

    @abstractmethod
    def _apply_template(self, messages: Sequence[Message]) -> str:
        """Return the whole text that the model reads, including any start token."""

    @abstractmethod
    def _continuation_sums(self, context: Tokens, continuations: Sequence[Tokens]) -> Floats:
        """Return the log-probability of each continuation."""

    def _reset(self) -> None:
        self._tokenizer = ExternalTokenizer(self._tokenize, self._detokenize, self._chat)
        self._encoders = lru_cache(maxsize=64)(partial(PromptEncoder, self._tokenizer))

    def _identity_fields(self, name: str, context_tokens: int) -> dict[str, Any]:
        """Set the context length, and return the model's name and the digest of its chat template.

        One token of the context is reserved, as the server always generates at least one.
        """
        self._context_tokens = min(self._settings.max_context_tokens, as_integer(context_tokens, 2) - 1)
        try:
            chat = open_answer_channel(self._chat([{"role": "user", "content": "Q"}]))
        except InvalidInput:
            return {"name": name}
        return {"name": name, "chat_template": hashlib.sha256(chat.encode()).hexdigest()[:16]}

    def _chat(self, messages: Sequence[Message]) -> str:
        try:
            return self._apply_template(messages)
        except RequestRefused:
            detail = f"The {self.name} server could not apply a chat template to the prompt."
            raise InvalidInput("no_chat_template", detail, hint="Set prompt.chat to false.") from None

    def _render(self, query: ScoreQuery) -> Rendering:
        return self._encoder(query).render(query.inputs[0], query.labels()[0])

    def _score(self, query: ScoreQuery, fields: Fields, words: Sequence[Sequence[str]]) -> InputScores:
        encoded = self._encoder(query).encode(fields, [word for group in words for word in group])
        check_distinct(encoded, words, query.scoring)
        per_tree = [self._continuation_sums(tree.context, tree.continuations) for tree in encoded.trees]
        sums = np.concatenate(per_tree)
        scores = label_scores(encoded, np.where(sums <= IMPOSSIBLE, -np.inf, sums), words, query.scoring)
        censored = np.isneginf(scores)
        if censored.any() and not censored.all():
            scores[censored] = missing_score(scores[~censored], scores)
        return InputScores(scores, censored, encoded.truncated)

    def _encoder(self, query: ScoreQuery) -> PromptEncoder:
        return self._encoders(query.prompt, query.scoring, self._context_tokens)


def branches(continuations: Sequence[Tokens]) -> Branches:
    """Return the inner nodes of the continuations' trie, each with the tokens that follow it.

    The order is depth first, so that each node finds its parent in the server's cache.
    """
    wanted = defaultdict(set)
    for tokens in continuations:
        for depth, token in enumerate(tokens):
            wanted[tokens[:depth]].add(token)
    return {path: sorted(wanted[path]) for path in sorted(wanted)}


def sum_log_probs(continuations: Sequence[Tokens], log_probs: TokenLogProbs) -> Floats:
    sums = [sum(log_probs[path[:depth], token] for depth, token in enumerate(path)) for path in continuations]
    return np.array(sums, float)
