"""Asks a chat endpoint for the likeliest first tokens of an answer, in the dialect that the server speaks."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from quadcal.backends.external.values import as_integer, as_log_prob, as_string
from quadcal.errors import quoted
from quadcal.failures import NoLogProbs, RequestRefused
from quadcal.task.precomputed import is_placeholder
from quadcal.task.prompt import Message

TOP_LOGPROBS = 20
# Some reasoning models cannot begin an answer within a smaller limit, even with reasoning off.
_LONGER_ANSWER = 16


class FirstTokens(NamedTuple):
    """Holds the start of one answer."""

    top: list[tuple[str, float]]
    prompt_tokens: int  # This is 0 if the server does not say.
    is_reasoning: bool
    from_ollama: bool


@dataclass(frozen=True)
class Dialect:
    """Describes the request that a server accepts. The defaults suit most servers."""

    length_key: str = "max_tokens"
    length: int = 1
    top_logprobs: int = TOP_LOGPROBS
    sets_temperature: bool = True
    reasoning_off: bool = False
    # If set, this is the URL of Ollama's own chat route, which can be told never to cut a prompt.
    ollama_url: str | None = None

    def adapted(self, error: RequestRefused | NoLogProbs) -> Self | None:
        """Return the dialect to try after a failure, or None if there is nothing left to change."""
        reason = error.reason if isinstance(error, RequestRefused) else "logprobs"
        if self.length_key == "max_tokens" and "max_completion_tokens" in reason:
            return replace(self, length_key="max_completion_tokens")
        if self.length == 1 and re.search(r"max_\w*tokens", reason):
            return replace(self, length=_LONGER_ANSWER)
        if self.sets_temperature and "temperature" in reason:
            return replace(self, sets_temperature=False)
        if "logprobs" not in reason:
            return None
        # A cap is a number that is not part of a name, as in "must be less than or equal to 5."
        caps = map(int, re.findall(r"(?<![\w.-])\d\d?(?![\w-]|\.\d)", reason))
        if cap := max((cap for cap in caps if cap < self.top_logprobs), default=0):
            return replace(self, top_logprobs=cap)
        return None if self.reasoning_off else replace(self, reasoning_off=True)

    def ask(self, post: Callable[..., Any], model: str, messages: Sequence[Message]) -> FirstTokens:
        """Send the messages to `model` with `post`, and read the first token of the answer."""
        body = {"messages": messages, "logprobs": True, "top_logprobs": self.top_logprobs}
        if self.ollama_url:
            body |= {"think": False} if self.reasoning_off else {}
            options = {"num_predict": self.length, "temperature": 0}
            answer = post(self.ollama_url, **body, options=options, stream=False, truncate=False)
            message, positions, count = answer["message"], answer.get("logprobs"), None
        else:
            body |= {"temperature": 0} if self.sets_temperature else {}
            body |= {"reasoning_effort": "none"} if self.reasoning_off else {}
            answer = post("/chat/completions", **body, **{self.length_key: self.length})
            [choice] = answer["choices"]
            message, positions = choice.get("message") or {}, (choice.get("logprobs") or {}).get("content")
            count = (answer.get("usage") or {}).get("prompt_tokens")
        entries = (positions[0].get("top_logprobs") or []) if positions else []
        top = [(as_string(each["token"]), as_log_prob(each["logprob"])) for each in entries]
        highest = max((value for _, value in top), default=0)
        if not (top := [(token, value) for token, value in top if not is_placeholder(value, highest)]):
            raise no_log_probs(model)
        return FirstTokens(
            top,
            as_integer(count or 0),
            is_reasoning=any(map(message.get, ("reasoning", "reasoning_content", "thinking"))),
            from_ollama=answer.get("system_fingerprint") == "fp_ollama",
        )


def no_log_probs(model: str) -> NoLogProbs:
    detail = f"{quoted(model)} answered with no log-probabilities."
    return NoLogProbs(detail, hint="Use a model that gives them.")
