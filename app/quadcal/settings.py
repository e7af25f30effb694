"""What the operator chooses about the model. The command line fills it from flags and the environment."""

from dataclasses import dataclass
from typing import Literal

Profile = Literal["standard", "fast"]

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_MAX_QUEUE = 256

# A calibrator is only valid for the weights it was fitted on, so defaults never follow the hub.
PINNED_REVISIONS = {
    DEFAULT_MODEL: "a10cc1512eabd3dde888204e902eca88bddb4951",
    DEFAULT_ENCODER: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}


@dataclass(frozen=True)
class ModelSettings:
    model: str = DEFAULT_MODEL
    revision: str | None = None
    device: str = "auto"
    dtype: str = "auto"
    profile: Profile = "standard"
    max_batch_tokens: int | None = None
    prefix_cache_mb: int | None = None
    max_context_tokens: int = 8192
    encoder: str = DEFAULT_ENCODER  # or "none"
