"""Turns an external server's error response into the error that says what to do about it."""

import json
import re

import httpx

from quadcal.backends.external.values import MALFORMED
from quadcal.errors import QuadCalError, UpstreamFailed, listed
from quadcal.failures import NoLogProbs, PromptTooLong, RequestRefused

_TOO_LONG = re.compile(r"context(_| length| size)|too long")
_NO_SUCH_MODEL = re.compile(r"model_not_found|model ['`\"].{1,200} (not found|does not exist)")
# A refusal that mentions one of these seldom means the request's key of that name.
_COMMON_WORDS = ("model", "prompt", "content", "tokens")


def refusal_error(backend: str, response: httpx.Response) -> QuadCalError | None:
    """Return the error for a response that another try would not change, or else None.

    The message never has the server's own words, which may repeat a key or a user's text.
    """
    status, server = response.status_code, f"The {backend} server"
    message, codes = _read_error(response)
    said = f"{message} {codes}"
    if status == 402 or (status == 429 and "insufficient_quota" in codes):
        detail = f"{server} says that the key's quota or credit is used up."
        return UpstreamFailed("quota_exhausted", detail, hint="Add some to its account.")
    if status in (400, 404) and _NO_SUCH_MODEL.search(said):
        hint = "Check --model, and pull or load the model there."
        return UpstreamFailed("model_not_found", f"{server} does not have the model.", hint=hint)
    if status == 403 and "logprobs" in message:
        detail = f"{server} allows no log-probabilities for this model."
        return NoLogProbs(detail, hint="Use one that gives them.")
    if status not in (400, 413, 422):
        return None
    if _TOO_LONG.search(said):
        detail = f"The prompt is too long for the {backend} server's context."
        return PromptTooLong(detail, hint="Shorten it.")
    sent = json.loads(response.request.content or "{}")
    keys = [key for key in sent if key not in _COMMON_WORDS and re.search(rf"\b{key}\b", said)]
    about = f", and named {listed(keys)}" if keys else ""
    error = RequestRefused(f"{server} refused the request ({status}){about}.", hint="Check its log.")
    error.reason = message
    return error


def _read_error(response: httpx.Response) -> tuple[str, str]:
    """Return the message of an error in OpenAI's format, and its type, code and parameter as one string."""
    try:
        error = response.json()["error"]
        if isinstance(error, str):  # Ollama's own routes send only a message.
            return error, ""
        return str(error.get("message")), " ".join(str(error.get(key)) for key in ("type", "code", "param"))
    except MALFORMED:
        return response.text, ""
