"""Scores on vLLM's OpenAI-compatible server."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from quadcal.arrays import Floats
from quadcal.backends.external.base import PROBE_TOKENS
from quadcal.backends.external.exact import (
    TEMPLATE_ARGUMENTS,
    Branches,
    ExactScorer,
    TokenLogProbs,
    branches,
    sum_log_probs,
)
from quadcal.backends.external.values import as_log_prob, as_string, as_tokens
from quadcal.scoring.tree import Tokens
from quadcal.task.prompt import Message

_MAX_TOKEN_IDS = 128  # This is MAX_LOGPROB_TOKEN_IDS in vLLM's sampling_params.py.
_MAX_PROMPTS = 32
# With more nodes than this, as in channel scoring, one uncached pass for each continuation costs less.
_MAX_NODES_PER_CONTINUATION = 12


class VllmScorer(ExactScorer):
    name = "vllm"
    lacks = ("hidden_states", "encoder", "generation")

    def _reset(self) -> None:
        super()._reset()
        self._takes_token_ids = True

    def _describe(self) -> dict[str, Any]:
        self._model = self._choose_model(self._get("/v1/models")["data"])["id"]
        return self._identity_fields(self._model, self._post("/tokenize", prompt="a")["max_model_len"])

    def _top_tokens(self, texts: Sequence[str]) -> list[dict[str, float]]:
        # Each prompt is sent alone, as a batch would round differently.
        prompts = [self._tokenize(text, True) for text in texts]
        return [_listed_tokens(self._complete([prompt], logprobs=PROBE_TOKENS)[0]) for prompt in prompts]

    def _tokenize(self, text: str, add_special: bool) -> Sequence[int]:
        return as_tokens(self._post("/tokenize", prompt=text, add_special_tokens=add_special)["tokens"], text)

    def _detokenize(self, tokens: Sequence[int]) -> str:
        return as_string(self._post("/detokenize", tokens=tokens)["prompt"])

    def _apply_template(self, messages: Sequence[Message]) -> str:
        options = {
            "add_generation_prompt": True,
            "add_special_tokens": False,
            "chat_template_kwargs": TEMPLATE_ARGUMENTS,
        }
        tokens = self._post("/tokenize", messages=messages, **options)["tokens"]
        return self._detokenize(as_tokens(tokens, messages[-1]["content"]))

    def _continuation_sums(self, context: Tokens, continuations: Sequence[Tokens]) -> Floats:
        wanted = branches(continuations)
        if self._takes_token_ids and len(wanted) <= _MAX_NODES_PER_CONTINUATION * len(continuations):
            if (found := self._by_token_ids(context, wanted)) is not None:
                return sum_log_probs(continuations, found)
            self._takes_token_ids = False
        return self._by_prompt_logprobs(context, continuations)

    def _by_token_ids(self, context: Tokens, wanted: Branches) -> TokenLogProbs | None:
        """Fetch the wanted log-probabilities with `logprob_token_ids`, which uses the prefix cache.

        Return None for an older server, which silently ignores that field.
        """
        found: TokenLogProbs = {}
        for group in _request_groups(wanted):
            ids = sorted({token for _, tokens in group for token in tokens})
            choices = self._complete([context + path for path, _ in group], logprobs=1, logprob_token_ids=ids)
            for (path, tokens), choice in zip(group, choices, strict=True):
                top = _listed_tokens(choice)
                if any(f"token_id:{token}" not in top for token in ids):
                    return None
                found |= {(path, token): top[f"token_id:{token}"] for token in tokens}
        return found

    def _by_prompt_logprobs(self, context: Tokens, continuations: Sequence[Tokens]) -> Floats:
        """Score the continuations with `prompt_logprobs`.

        This is exact on any version, but the server reads the whole prompt again for each continuation.
        """
        sums = []
        for start in range(0, len(continuations), _MAX_PROMPTS):
            group = continuations[start : start + _MAX_PROMPTS]
            choices = self._complete([context + tokens for tokens in group], prompt_logprobs=0)
            for tokens, choice in zip(group, choices, strict=True):
                pairs = zip(tokens, choice["prompt_logprobs"][len(context) :], strict=True)
                sums.append(sum(as_log_prob(position[str(token)]["logprob"]) for token, position in pairs))
        return np.array(sums, float)

    def _complete(self, prompts: Sequence[Sequence[int]], **keys: Any) -> list[Any]:
        fixed = {"max_tokens": 1, "temperature": 0, "return_tokens_as_token_ids": True}
        choices = self._post("/v1/completions", prompt=prompts, **fixed, **keys)["choices"]
        choices = sorted(choices, key=lambda choice: choice["index"])
        if [choice["index"] for choice in choices] != list(range(len(prompts))):
            raise ValueError("The choices do not match the prompts.")
        return choices


def _listed_tokens(choice: Any) -> dict[str, float]:
    top = choice["logprobs"]["top_logprobs"][0]
    return {as_string(token): as_log_prob(value) for token, value in top.items()}


def _request_groups(wanted: Branches) -> Iterator[list[tuple[Tokens, Sequence[int]]]]:
    """Split the branches into requests. The context goes first and alone, so that the rest find it cached."""
    group: list[tuple[Tokens, Sequence[int]]] = []
    for path, tokens in wanted.items():
        for start in range(0, len(tokens), _MAX_TOKEN_IDS):
            chunk = tokens[start : start + _MAX_TOKEN_IDS]
            ids = set(chunk).union(*(others for _, others in group))
            if group and (not group[-1][0] or len(group) == _MAX_PROMPTS or len(ids) > _MAX_TOKEN_IDS):
                yield group
                group = []
            group.append((path, chunk))
    yield group
