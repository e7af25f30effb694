"""What the operator chooses about the model. The command line fills it from flags and the environment."""

from dataclasses import dataclass

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

# A calibrator is only valid for the weights it was fitted on, so defaults never follow the hub.
PINNED_REVISIONS = {DEFAULT_MODEL: "a10cc1512eabd3dde888204e902eca88bddb4951"}


@dataclass(frozen=True)
class ModelSettings:
    model: str = DEFAULT_MODEL
    revision: str | None = None
    device: str = "auto"
    dtype: str = "auto"
    max_batch_tokens: int | None = None
    max_context_tokens: int = 8192
