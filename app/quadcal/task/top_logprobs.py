"""Reads log-probabilities in the shapes that OpenAI-style servers return them."""

from typing import Any

import numpy as np

from quadcal.errors import InvalidInput, quoted


def as_token_map(value: Any, where: str) -> dict[str, Any]:
    """Return the first position's candidates as a map from token to log-probability.

    `value` is a chat reply's `top_logprobs` list, any part of its `logprobs` object that holds that list, or
    a completion's `top_logprobs`, which has one map for each position.
    """
    if isinstance(value, dict):
        inner = next(
            (value[key] for key in ("top_logprobs", "content") if isinstance(value.get(key), list)), None
        )
        return value if inner is None else as_token_map(inner, where)
    if not (isinstance(value, list) and value and all(isinstance(entry, dict) for entry in value)):
        detail = f"{where}: log_probs must map labels to numbers, or be a reply's top_logprobs list,"
        raise InvalidInput("invalid_scores", f"{detail} not {quoted(value)}.")
    if value[0].get("top_logprobs") or not isinstance(value[0].get("token"), str):
        return as_token_map(value[0], where)
    scores: dict[str, Any] = {}
    for entry in value:
        token = entry.get("token")
        if not isinstance(token, str) or "logprob" not in entry or "top_logprobs" in entry:
            detail = (
                f"{where}: each entry of log_probs must be a candidate with a token and a logprob, not "
                f"{quoted(entry)}."
            )
            raise InvalidInput("invalid_scores", detail, hint="Ask the model for top_logprobs.")
        # Tokens that are different bytes can be listed with the same text.
        pair: tuple[Any, Any] = scores.get(token), entry["logprob"]
        numbers = all((type(each) is int and abs(each) < 1e30) or isinstance(each, float) for each in pair)
        scores[token] = (
            float(np.logaddexp(float(pair[0]), float(pair[1]))) if numbers else pair[pair[1] is not None]
        )
    return scores
