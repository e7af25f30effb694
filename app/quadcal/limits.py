"""Limits how much one request, and all of them together, may ask of a server."""

from dataclasses import dataclass
from typing import Any

from quadcal.bare_scores import MAX_ID_CHARS, are_bare_scores
from quadcal.caller import CALLER, position_in
from quadcal.errors import InvalidInput, TooLarge
from quadcal.settings import setting

MB = 2**20
# This estimates the memory of a value that is not text.
_VALUE_BYTES = 8
_LARGE_ANSWER_BYTES = 4 * MB


@dataclass(frozen=True)
class Limits:
    """Limits"""

    max_body_mb: int = setting(64, "One body, and what it decompresses to.", min=1)
    max_rows: int = setting(100_000, "Examples in one upload.", min=1)
    max_inputs: int = setting(20_000, "Inputs in one request.", min=1)
    max_labels: int = setting(1000, "Labels of a task, or choices of an input.", min=2)
    max_scores: int = setting(10_000_000, "Rows times labels in one request.", min=1)
    max_answer_mb: int = setting(64, "The predictions or scores in one answer.", min=1)
    max_fit_mb: int = setting(2048, "The memory that one fit or evaluation may take.", min=1)
    max_import_mb: int = setting(512, "What an imported version unpacks to.", min=1)
    max_pool_rows: int = setting(200_000, "Unlabelled texts that one task keeps.", min=1)
    max_pool_mb: int = setting(256, "The size of one task's unlabelled texts.", min=1)
    max_text_chars: int = setting(1_000_000, "Characters of one text, of a prompt, or of all labels.", min=1)
    max_json_depth: int = setting(32, "Levels of nesting.", min=4, max=200)
    max_queue: int = setting(256, "Predictions under way, and likewise fits.", min=1)
    max_inflight_mb: int = setting(256, "Large bodies held at once.", min=1)
    max_connections: int = setting(2048, "Open connections.", min=1)
    max_loaded_mb: int = setting(512, "Calibrators kept in memory.", min=1)
    client_timeout: float = setting(30.0, "Seconds that a client may stall.", min=0.1)

    @property
    def max_values(self) -> int:
        """Return the limit on JSON values or table cells, which take far more memory than their bytes."""
        return self.max_body_mb * MB // 16

    def check(self, name: str, found: int, message: str) -> None:
        """Refuse a count over the limit `name`. `message` has a slot for it, as in `inputs has {} rows`."""
        if found > (limit := getattr(self, name)):
            text = message.replace("{}", f"{found:,}")
            detail = f"{text}; the limit is {limit:,} (--{name.replace('_', '-')})."
            raise InvalidInput("over_limit", detail, params={"setting": name, "limit": limit})

    def check_scores(self, rows: int, labels: int) -> None:
        self.check("max_scores", rows * labels, "Rows times labels come to {}")

    def check_answer(self, size: int, scores: int, advice: str) -> None:
        """Refuse an answer of `size` bytes if it is too large, and reserve the memory to compute it."""
        if size > self.max_answer_mb * MB:
            detail = f"The answer could take {size / MB:,.0f} MB; the limit is {self.max_answer_mb:,} MB"
            params = {"setting": "max_answer_mb", "limit": self.max_answer_mb}
            raise InvalidInput("over_limit", f"{detail} (--max-answer-mb).", hint=advice, params=params)
        if (memory := answer_memory(size, scores)) > _LARGE_ANSWER_BYTES:
            CALLER.get().reserve_memory(memory)

    def check_payload(self, payload: dict[str, Any]) -> int:
        """Check a request's lists and texts before they are validated, and estimate its size in bytes."""
        for key, name in (("examples", "max_rows"), ("history", "max_rows"), ("inputs", "max_inputs")):
            if isinstance(rows := payload.get(key), list):
                self.check(name, len(rows), key + " has {} rows")
        return sum(self._checked_size(value, key[:60]) for key, value in payload.items())

    def check_bytes(self, size: int, what: str) -> None:
        if size > self.max_body_mb * MB:
            raise TooLarge("too_large", f"{what} is over the limit of {self.max_body_mb} MB (--max-body-mb).")

    def check_values(self, count: int, what: str) -> None:
        if count > self.max_values:
            detail = f"{what} holds over {self.max_values:,} values, which is the limit."
            raise TooLarge("too_large", detail, hint="It rises with --max-body-mb.")

    def _checked_size(self, value: Any, where: str) -> int:
        if isinstance(value, str):
            self.check("max_text_chars", len(value), where + " has {} characters")
            return _VALUE_BYTES + len(value)
        if where == "inputs" and self.max_text_chars >= MAX_ID_CHARS and are_bare_scores(value):
            return _VALUE_BYTES * sum(len(row["log_probs"]) + 1 for row in value)
        if isinstance(value, list):
            numbered = enumerate(value, position_in(where, 0))
            size = sum(self._checked_size(item, f"{where}[{index}]") for index, item in numbered)
            if where.endswith(".choices"):
                self.check("max_labels", len(value), where + " has {} options")
                self.check("max_text_chars", size, where + " has {} characters")
            return size
        if not isinstance(value, dict):
            return _VALUE_BYTES
        if where.endswith(".log_probs"):
            return _VALUE_BYTES * len(value)
        where = f"line {value['_line']}" if isinstance(value.get("_line"), int) else where
        return sum(self._checked_size(item, f"{where}.{key[:60]}") for key, item in value.items())


def answer_memory(size: int, scores: int) -> int:
    """Estimate the peak bytes of computing that many scores, and of building and sending the answer."""
    return 6 * size + 80 * scores


DEFAULT_LIMITS = Limits()
# These apply to the operator's own files.
NO_LIMITS = Limits(
    max_body_mb=2**30,
    max_rows=2**50,
    max_inputs=2**50,
    max_scores=2**50,
    max_answer_mb=2**30,
    max_fit_mb=2**30,
    max_import_mb=2**30,
    max_pool_rows=2**50,
    max_pool_mb=2**30,
)
