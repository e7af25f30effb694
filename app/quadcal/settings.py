"""Defines the operator's settings. Each field is a flag, and the environment variable QUADCAL_<FLAG>."""

from dataclasses import dataclass, field
from typing import Any, Literal

Profile = Literal["standard", "fast"]
# A helper model is a small model that runs beside the language model. These are the parts that one can play.
Role = Literal["encoder", "second", "multilingual", "entailment"]
# The models in these roles read two texts together.
PAIR_ROLES: tuple[Role, ...] = ("entailment",)
# This has the field of `ModelSettings` that names each role's model.
HELPER_SETTINGS: dict[Role, str] = {
    "encoder": "encoder",
    "second": "second_encoder",
    "multilingual": "multilingual_encoder",
    "entailment": "entailment_model",
}
LogFormat = Literal["auto", "json", "text"]

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DEFAULT_ENTAILMENT_MODEL = "cross-encoder/nli-deberta-v3-small"
# Once it is fine-tuned, this model learns tone and sentiment far better than the default encoder does.
DEFAULT_STUDENT_ENCODER = "intfloat/e5-small-v2"
DEFAULT_HELPERS: dict[Role, str] = {
    "encoder": DEFAULT_ENCODER,
    "second": DEFAULT_STUDENT_ENCODER,
    "multilingual": DEFAULT_MULTILINGUAL_ENCODER,
    "entailment": DEFAULT_ENTAILMENT_MODEL,
}

# A calibrator is only valid for the weights it was fitted on, so defaults never follow the hub.
PINNED_REVISIONS = {
    DEFAULT_MODEL: "a10cc1512eabd3dde888204e902eca88bddb4951",
    DEFAULT_ENCODER: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    DEFAULT_MULTILINGUAL_ENCODER: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    DEFAULT_ENTAILMENT_MODEL: "fa2804872c3b4bd748f38c0185cc85775361e735",
    DEFAULT_STUDENT_ENCODER: "ffb93f3bd4047442299a41ebb6fa998a38507c52",
}


def setting(default: Any, help: str, secret: bool = False, **bounds: float) -> Any:
    """Return a dataclass field that carries its flag's help text and bounds."""
    return field(default=default, repr=not secret, metadata={"help": help, **bounds})


@dataclass(frozen=True)
class ModelSettings:
    """Model"""

    model: str = setting(DEFAULT_MODEL, "A causal language model's hub name or folder; none for no model.")
    revision: str | None = setting(None, "A hub commit, tag or branch. The default model's is pinned.")
    device: str = setting("auto", "auto, cpu, mps, cuda or cuda:N.")
    dtype: str = setting("auto", "auto, float32, bfloat16, float16 or int8.")
    profile: Profile = setting("standard", "With fast, auto and probe stop at 60% of the model's depth.")
    max_batch_tokens: int | None = setting(
        None, "Tokens in one pass. Default: 384, or by a GPU's memory.", min=1
    )
    prefix_cache_mb: int | None = setting(
        None, "Memory for prompts' prefixes. Default: 256, or by a GPU's.", min=0
    )
    max_context_tokens: int = setting(8192, "Texts are cut to fit a prompt this long.", min=16)
    encoder: str | None = setting(
        None, "The one sentence encoder that auto may use, or none. By default it chooses its helper models."
    )
    second_encoder: str | None = setting(None, "Another encoder that auto tries on English texts, or none.")
    multilingual_encoder: str | None = setting(None, "The encoder for texts that are not English, or none.")
    entailment_model: str | None = setting(None, "The model that auto tries on pairs of texts, or none.")
    helper_memory_mb: int = setting(1280, "Memory for the weights of loaded helper models.", min=1)

    def helpers(self) -> dict[Role, str]:
        """Return the helper models on offer. Naming `encoder` turns off the defaults of the others."""
        named = {role: name for role, key in HELPER_SETTINGS.items() if (name := getattr(self, key))}
        offered = ({} if self.encoder else DEFAULT_HELPERS) | named
        return {role: name for role, name in offered.items() if name != "none"}


@dataclass(frozen=True)
class WorkerSettings:
    """A model elsewhere"""

    worker_url: str | None = setting(None, "Score on this server, and load no model here.")
    worker_token: str | None = setting(None, "The bearer token that the server asks for.", secret=True)
    worker_ca: str | None = setting(None, "A PEM file of the authorities that its certificate may come from.")
    worker_timeout: float = setting(
        1800.0, "Seconds that one call may take while the server is alive.", min=0.1
    )
    backend: str = setting("torch", "What that server is: torch (our worker), vllm, llamacpp or openai.")
    worker_concurrency: int = setting(16, "Calls at once to vllm, llamacpp or openai.", min=1)
    worker_tolerance: float | None = setting(
        None, "How far its fingerprint may move before it is another model. Default: 0.1; openai 0.5.", min=0
    )
    worker_reasoning: Literal["auto", "off"] = setting(
        "auto", "For openai: auto turns reasoning off only if the model gives no scores with it."
    )


@dataclass(frozen=True)
class StoreSettings:
    """Storage"""

    store: str = setting("models_store", "The folder that keeps the calibrators, or s3://bucket/prefix.")
    database_url: str | None = setting(
        None, "postgresql://… for jobs. Default: SQLite, in the store.", secret=True
    )


@dataclass(frozen=True)
class ServerSettings:
    """Server"""

    host: str = setting("127.0.0.1", "The address to listen on.")
    allowed_hosts: str | None = setting(None, "With no key: names it may be called by, with commas, or *.")
    drain_seconds: float = setting(25.0, "How long work may go on after SIGTERM.", min=0)
    log_format: LogFormat = setting("auto", "auto is text on a terminal, and JSON elsewhere.")
    metrics_key: str | None = setting(None, "Keys that may only read /metrics.", secret=True)
