"""Scores on llama.cpp's llama-server."""

import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import PurePath
from typing import Any
from urllib.parse import urlencode

from quadcal.arrays import Floats
from quadcal.backends.external.base import PROBE_TOKENS, likeliest
from quadcal.backends.external.exact import TEMPLATE_ARGUMENTS, ExactScorer, branches, sum_log_probs
from quadcal.backends.external.values import as_integer, as_log_prob, as_string, as_tokens
from quadcal.scoring.tree import Tokens
from quadcal.task.prompt import Message

# A longer list of top tokens is slower to return, but each wanted token in it saves a call.
_TOP_PER_TOKEN, _MAX_TOP = 50, 2000


class LlamaCppScorer(ExactScorer):
    name = "llamacpp"
    # Channel scoring would take a call for each token of the input, for each label.
    lacks = ("hidden_states", "encoder", "channel", "generation")

    _vocab_size = 0
    _plain_token = 0

    def _reset(self) -> None:
        super()._reset()
        self._is_text = cache(lambda token: "\ufffd" not in self._detokenize([token]))

    def _describe(self) -> dict[str, Any]:
        model = self._served_model()
        self._model = as_string(model["id"])
        # A router loads the model for this call if need be, and only then lists its `meta`.
        self._plain_token = self._tokenize("a", False)[-1]
        meta = model.get("meta") or self._served_model()["meta"]
        self._vocab_size = as_integer(meta["n_vocab"], 1)
        # The size tells one quantisation from another, which the fingerprint alone might not.
        shape = ",".join(str(meta[key]) for key in ("n_params", "size", "n_vocab"))
        properties = self._get("/props?" + urlencode({"model": self._model}))
        context_tokens = properties["default_generation_settings"]["n_ctx"]
        described = self._identity_fields(PurePath(self._model).name, context_tokens)
        return described | {"revision": hashlib.sha256(shape.encode()).hexdigest()[:12]}

    def _served_model(self) -> dict[str, Any]:
        entries = self._get("/v1/models")["data"]
        # Only a router reports a status. A plain server answers with its one model, whatever is named.
        return entries[0] if len(entries) == 1 and "status" not in entries[0] else self._choose_model(entries)

    def _top_tokens(self, texts: Sequence[str]) -> list[dict[str, float]]:
        lists = [self._next_tokens(self._tokenize(text, True), PROBE_TOKENS) for text in texts]
        return [likeliest((str(token), value) for token, value in top.items()) for top in lists]

    def _tokenize(self, text: str, add_special: bool) -> Sequence[int]:
        return as_tokens(self._post("/tokenize", content=text, add_special=add_special)["tokens"], text)

    def _detokenize(self, tokens: Sequence[int]) -> str:
        return as_string(self._post("/detokenize", tokens=tokens)["content"])

    def _apply_template(self, messages: Sequence[Message]) -> str:
        answer = self._post("/apply-template", messages=messages, chat_template_kwargs=TEMPLATE_ARGUMENTS)
        # The server takes the start token off, and would add it back when it tokenises.
        start = self._detokenize(tokens) if (tokens := self._tokenizer.start_tokens) else ""
        return start + as_string(answer["prompt"]).removeprefix(start)

    def _continuation_sums(self, context: Tokens, continuations: Sequence[Tokens]) -> Floats:
        found = {}
        for path, tokens in branches(continuations).items():
            prompt, top = context + path, dict[int, float]()
            if len(tokens) > 1:
                top = self._next_tokens(prompt, min(_TOP_PER_TOKEN * len(tokens), _MAX_TOP))
            for token in tokens:
                if token not in top and self._is_text(token):
                    top |= self._next_tokens(prompt, 1, forced=token)
                # Part of a character cannot be forced, but a long enough list has it.
                for count in (_MAX_TOP, self._vocab_size):
                    if token not in top:
                        top |= self._next_tokens(prompt, count)
                found[path, token] = top[token]
        return sum_log_probs(continuations, found)

    def _next_tokens(self, prompt: Sequence[int], count: int, forced: int | None = None) -> dict[int, float]:
        """Return the most likely tokens and one forced token, with their log-probabilities before forcing."""
        answer = self._post(
            "/completion",
            prompt=prompt,
            n_predict=1,
            n_probs=min(count, self._vocab_size),
            temperature=0,
            cache_prompt=True,
            post_sampling_probs=False,
            logit_bias=[[self._plain_token if forced is None else forced, 1000]],
        )
        positions = answer.get("completion_probabilities") or []
        entries = [entry for position in positions[:1] for entry in (position, *position["top_logprobs"])]
        return {as_integer(each["id"]): as_log_prob(each["logprob"]) for each in entries}
