"""Scores on chat endpoints that list their most likely first tokens, such as hosted models and Ollama."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from quadcal.backends.external.base import ExternalScorer, InputScores, likeliest
from quadcal.backends.external.chat import Dialect, FirstTokens, no_log_probs
from quadcal.backends.external.tokenizer import escape_special_tokens
from quadcal.backends.external.values import MALFORMED
from quadcal.errors import InvalidInput, QuadCalError
from quadcal.failures import NoLogProbs, PromptTooLong, RequestRefused
from quadcal.scoring.base import Rendering, ScoreQuery
from quadcal.scoring.labels import first_clash
from quadcal.settings import DEFAULT_MODEL, ModelSettings, WorkerSettings
from quadcal.task.precomputed import TokenMatcher, first_word
from quadcal.task.prompt import Fields, Message, as_text

logger = logging.getLogger(__name__)

# This has more tokens than a chat template puts around one message.
_PADDING = " x" * 32
# There is no tokenizer to ask, so the context is counted in bytes. Most text has more than this to a token.
_BYTES_PER_TOKEN = 3
_COMMON_SPECIALS = ("<s>", "</s>", "<eos>", "<bos>")


class OpenAiScorer(ExternalScorer):
    name = "openai"
    lacks = ("hidden_states", "encoder", "channel", "whole_labels", "generation")
    health_path = "/models"
    # Each fingerprint costs money, and a hosted model's answers to one prompt vary.
    fingerprint_ttl_s = 30.0
    tolerance = 0.5

    def __init__(self, worker: WorkerSettings, model: ModelSettings) -> None:
        super().__init__(worker, model)
        self._warned = False
        self._first_dialect = self._dialect = Dialect(reasoning_off=worker.worker_reasoning == "off")
        self._confirmed = False  # This is true if the last fingerprint was taken in `_dialect`.
        # The server is known to read a prompt of fewer tokens than this whole.
        self._context_at_least = 0

    def _base_url(self, url: str) -> str:
        return url.removesuffix("/chat/completions") if urlsplit(url).path else url + "/v1"

    def _describe(self) -> dict[str, Any]:
        self._model = self._settings.model
        if self._model == DEFAULT_MODEL:
            # Ollama lists null if it has no models.
            self._model = self._choose_model(self._get("/models")["data"] or [])["id"]
        return {"name": self._model}

    def _top_tokens(self, texts: Sequence[str]) -> list[dict[str, float]]:
        """Take the fingerprint with the same request as a score, and so find the dialect that scores use."""
        prompts = [[{"role": "user", "content": text}] for text in texts]
        # After a failure the search starts again, as another model may be behind the name by then.
        start, self._confirmed = self._dialect if self._confirmed else self._first_dialect, False
        dialect, answers = self._negotiate(start, prompts)
        if answers[0].from_ollama:
            dialect = self._prefer_ollama_route(dialect, prompts[0])
        self._dialect, self._confirmed = dialect, True
        self._context_at_least = 0  # The server may have restarted with a shorter context.
        if any(answer.is_reasoning for answer in answers) and not self._warned:
            self._warned = True
            logger.warning("The model reasons first, so labels are scored badly. Set --worker-reasoning off.")
        return [likeliest(answer.top) for answer in answers]

    def _negotiate(
        self, dialect: Dialect, prompts: Sequence[Sequence[Message]]
    ) -> tuple[Dialect, list[FirstTokens]]:
        """Change the dialect until the server answers every prompt. One that works is never changed."""
        while True:
            try:
                return dialect, [dialect.ask(self._post, self._model, prompt) for prompt in prompts]
            except (RequestRefused, NoLogProbs) as error:
                if adapted := dialect.adapted(error):
                    dialect = adapted
                elif dialect.reasoning_off and not self._first_dialect.reasoning_off:
                    raise no_log_probs(self._model) from None
                else:
                    raise

    def _prefer_ollama_route(self, dialect: Dialect, prompt: Sequence[Message]) -> Dialect:
        """Switch to Ollama's own route, unless a proxy hides it. Both routes give the same scores."""
        url = (self._worker.worker_url or "").removesuffix("/v1") + "/api/chat"
        native = replace(dialect, ollama_url=url)
        try:
            native.ask(self._post, self._model, prompt)
        except (QuadCalError, *MALFORMED):
            return dialect
        return native

    def _render(self, query: ScoreQuery) -> Rendering:
        _check_first_words(query.words)
        messages, truncated = _messages(query, query.inputs[0], self._input_budget(query))
        return Rendering(text=as_text(messages), truncated=truncated)

    def _score(self, query: ScoreQuery, fields: Fields, words: Sequence[Sequence[str]]) -> InputScores:
        _check_first_words(words)
        answer, truncated = self._fit_and_ask(query, fields)
        tokens, log_probs = zip(*answer.top)
        found = TokenMatcher(words).label_scores(tokens, log_probs)
        exact = found.listed if query.scoring == "first_token" else found.whole
        return InputScores(found.scores, ~exact, truncated)

    def _fit_and_ask(self, query: ScoreQuery, fields: Fields) -> tuple[FirstTokens, bool]:
        """Return the answer to an input, and whether the input was cut for the server to read it all."""
        budget = self._input_budget(query)
        while True:
            messages, truncated = _messages(query, fields, budget)
            try:
                answer = self._dialect.ask(self._post, self._model, messages)
                self._check_read_whole(messages, answer)
                return answer, truncated
            except PromptTooLong:
                if (budget := min(budget, _size(fields)) // 2) < len(fields):
                    raise

    def _check_read_whole(self, messages: Sequence[Message], answer: FirstTokens) -> None:
        """Raise `PromptTooLong` if Ollama cut the prompt, which its OpenAI route does without a word.

        Its count of a prompt's tokens stops at its context length, so a longer prompt shows whether this one
        reached it.
        """
        if not answer.from_ollama or answer.prompt_tokens < self._context_at_least:
            return
        longer = [{"role": "user", "content": "".join(2 * each["content"] + _PADDING for each in messages)}]
        count = self._dialect.ask(self._post, self._model, longer).prompt_tokens
        self._context_at_least = max(self._context_at_least, count)
        if count <= answer.prompt_tokens:
            detail = "The prompt is too long for Ollama's context."
            raise PromptTooLong(detail, hint="Shorten it, or raise num_ctx.")

    def _input_budget(self, query: ScoreQuery) -> int:
        """Return the number of bytes that an input's fields may take."""
        frame = as_text(query.prompt.context(dict.fromkeys(query.prompt.fields, "")))
        total = self._settings.max_context_tokens * _BYTES_PER_TOKEN
        budget = (total - len(frame.encode())) // query.prompt.repeats
        if budget <= 0:
            detail = "The prompt leaves no room for the input within --max-context-tokens."
            raise PromptTooLong(detail, hint="Shorten it.")
        return budget


def _messages(query: ScoreQuery, fields: Fields, budget: int) -> tuple[list[Message], bool]:
    """Return the chat messages for one input, and whether its longest fields were cut to fit.

    A prompt that is not a chat is sent as one message.
    """
    kept = {}
    for index, name in enumerate(sorted(fields, key=lambda name: len(fields[name].encode()))):
        kept[name] = fields[name].encode()[: budget // (len(fields) - index)].decode(errors="ignore")
        budget -= len(kept[name].encode())
    context = query.prompt.context(kept)
    messages = [{"role": "user", "content": context}] if isinstance(context, str) else context
    # Only the patterns that chat templates use are escaped, as the server cannot be asked which tokens are
    # special.
    safe = [each | {"content": escape_special_tokens(each["content"], _looks_special)} for each in messages]
    return safe, kept != fields


def _looks_special(marker: str) -> bool:
    return any(sign in marker for sign in ("|", "\uff5c", "_", "INST")) or marker in _COMMON_SPECIALS


def _size(fields: Fields) -> int:
    return sum(len(text.encode()) for text in fields.values())


def _check_first_words(labels: Sequence[Sequence[str]]) -> None:
    if both := first_clash(labels, (first_word(word) for words in labels for word in words)):
        detail = f"{both} begin alike, and only a first token is read."
        raise InvalidInput("indistinct_labels", detail, hint="Give one of them another word in labels.")
