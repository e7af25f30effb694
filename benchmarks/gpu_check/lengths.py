"""Compares each kind of passes on the GPU with plain passes on the CPU, at every batch length."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import transformers

from quadcal.backends.torch.checkup import Finding
from quadcal.backends.torch.plan import make_plan
from quadcal.backends.torch.soundness import Reference
from quadcal.settings import ModelSettings

LENGTHS = range(1, 301)

_SIZE = {"vocab_size": 1000, "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
# The weights are larger than usual, so that attending to a wrong token moves the scores far beyond rounding.
_SCALE = 0.06
_SLIDING = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
# The kernel that runs depends on the heads, so those are the real ones: query heads, key heads and width.
MODELS: dict[str, tuple[str, tuple[int, int, int], dict[str, Any]]] = {
    "SmolLM2 360M": ("llama", (15, 5, 64), {"hidden_size": 240}),
    "Qwen3 4B": ("qwen3", (32, 8, 128), {}),
    "Mistral 7B": ("mistral", (32, 8, 128), {"sliding_window": 16}),
    "Gemma 3 1B": ("gemma3_text", (4, 1, 256), _SLIDING),
    "Granite 3 2B": ("granite", (32, 8, 64), {"attention_multiplier": 0.125}),
    "LFM2 1.2B": ("lfm2", (32, 8, 64), {"layer_types": ["conv", "full_attention"]}),
}
# These bound the mean error in log-probability of any one row of logits.
_LIMITS = {torch.float32: 1e-4, torch.float16: 0.02, torch.bfloat16: 0.15}


@torch.inference_mode()
def compare(name: str, device: torch.device, lengths: Sequence[int] = LENGTHS) -> Iterator[Finding]:
    """Yield a finding for each precision of one of `MODELS`."""
    family, heads, changes = MODELS[name]
    shape = dict(zip(("num_attention_heads", "num_key_value_heads", "head_dim"), heads))
    config = transformers.AutoConfig.for_model(family, initializer_range=_SCALE, **_SIZE | shape | changes)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    sample = tuple(torch.randint(config.vocab_size, (40,)).tolist())
    reference = Reference(model, sample, lengths)
    for dtype, limit in _LIMITS.items():
        plan = make_plan(_cast(model, device, dtype), sample, ModelSettings())
        # Other passes run one input at a time, so the length of a batch makes no difference to them.
        tried = lengths if plan.passes.name in ("fused", "packed") else lengths[::32]
        errors = {length: reference.errors(plan.passes, length).max().item() for length in tried}
        topic = f"{name}, {str(dtype).removeprefix('torch.')}"
        wrong = [length for length, error in errors.items() if error > limit]
        yield Finding(
            topic,
            f"{plan.passes.name} passes at {len(errors)} lengths differ by {max(errors.values()):.1e} "
            f"(limit {limit:g})",
            f"{topic} is wrong at the lengths {wrong}." if wrong else plan.fallback,
        )


def _cast(model: Any, device: torch.device, dtype: torch.dtype) -> Any:
    """Return a copy as it would be loaded, with the frequencies of its positions still in float32."""
    copied = copy.deepcopy(model).to(device)
    for weight in copied.parameters():
        weight.data = weight.data.to(dtype)
    return copied
