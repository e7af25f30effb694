"""How much one request, and all of them together, may ask of a server."""

from dataclasses import dataclass

from quadcal.errors import InvalidInput, TooLarge
from quadcal.settings import setting

MB = 2**20


@dataclass(frozen=True)
class Limits:
    """Limits"""

    max_body_mb: int = setting(64, "One body, and what it decompresses to.", min=1)
    max_rows: int = setting(100_000, "Examples in one upload.", min=1)
    max_inputs: int = setting(20_000, "Inputs in one request.", min=1)
    max_labels: int = setting(1000, "Labels of a task, or choices of an input.", min=2)
    max_scores: int = setting(10_000_000, "Rows times labels in one request.", min=1)
    max_text_chars: int = setting(1_000_000, "Characters of one text, of a prompt, or of all labels.", min=1)
    max_json_depth: int = setting(32, "Levels of nesting.", min=4, max=200)
    max_queue: int = setting(256, "Predictions under way, and likewise fits.", min=1)
    max_inflight_mb: int = setting(256, "Large bodies held at once.", min=1)
    max_connections: int = setting(2048, "Open connections.", min=1)
    max_loaded_mb: int = setting(512, "Calibrators kept in memory.", min=1)
    client_timeout: float = setting(30.0, "Seconds that a client may stall.", min=0.1)

    @property
    def max_values(self) -> int:
        """Of JSON, or cells of a table. A value takes far more room in memory than its bytes did."""
        return self.max_body_mb * MB // 16

    def check(self, name: str, found: int, what: str) -> None:
        """`what` has a place for the number found, as in `inputs has {} rows`."""
        if found > (limit := getattr(self, name)):
            said = what.replace("{}", f"{found:,}")
            raise InvalidInput("over_limit", f"{said}; the limit is {limit:,} (--{name.replace('_', '-')}).")

    def check_bytes(self, size: int, what: str) -> None:
        if size > self.max_body_mb * MB:
            raise TooLarge("too_large", f"{what} is over the limit of {self.max_body_mb} MB (--max-body-mb).")

    def check_values(self, count: int, what: str) -> None:
        if count > self.max_values:
            detail = f"{what} holds over {self.max_values:,} values, which is the limit. It rises with"
            raise TooLarge("too_large", detail + " --max-body-mb.")


DEFAULT_LIMITS = Limits()
# For the operator's own files.
NO_LIMITS = Limits(max_body_mb=2**30, max_rows=2**50, max_inputs=2**50, max_scores=2**50)
