"""Loads the language model in the fastest precision that keeps its answers on this machine."""

import logging
import time
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import AutoModelForCausalLM

from quadcal.backends.torch import devices
from quadcal.backends.torch.loading import explaining_device_errors, load
from quadcal.backends.torch.projections import fastest
from quadcal.backends.torch.soundness import sample_log_probs, sample_tokens
from quadcal.backends.torch.tokenizer import TextTokenizer
from quadcal.settings import ModelSettings

logger = logging.getLogger(__name__)

# Sixteen bits keep the answers if the likeliest tokens' log-probabilities move this little, on average.
TOLERANCE, _LIKELIEST = 0.1, 20
# A CPU with instructions for bfloat16 multiplies about twice as fast in it, and any other is slower.
_MIN_SPEED_UP = 1.3


class LanguageModel(NamedTuple):
    model: Any
    tokenizer: Any
    revision: str
    like_float32: bool = False  # It has 16 bits, and was found to score within the tolerance of float32.


def load_language_model(settings: ModelSettings) -> LanguageModel:
    device = devices.choose_device(settings.device)
    usual = devices.choose_dtype(settings.dtype, device)
    if settings.dtype == "auto" and device.type == "cpu" and bfloat16_speed_up() >= _MIN_SPEED_UP:
        if (faster := _load(settings, torch.bfloat16, device)).like_float32:
            return faster
        del faster
        logger.info("The model runs in float32, since bfloat16 would move its scores too far.")
    return _load(settings, usual, device)


def bfloat16_speed_up() -> float:
    """Measure how many times as fast this CPU multiplies matrices in bfloat16 as in float32."""
    cpu, products, best = torch.device("cpu"), {}, dict[torch.dtype, float]()
    for dtype in torch.float32, torch.bfloat16:
        linear = nn.Linear(512, 512, bias=False, device="meta")
        linear.weight = nn.Parameter(torch.ones(512, 512, dtype=dtype), requires_grad=False)
        products[dtype] = fastest(cpu, dtype)([linear]), torch.ones(128, 512, dtype=dtype)
    # The two take turns, and each counts its best time, so other work on the machine does not decide.
    for _ in range(8):
        for dtype, (product, x) in products.items():
            started = time.perf_counter()
            product(x)
            best[dtype] = min(best.get(dtype, 1.0), time.perf_counter() - started)
    return best[torch.float32] / best[torch.bfloat16]


@torch.inference_mode()
def rounding_error(model: Any, tokenizer: Any) -> float:
    """Return how far a model of 16 bits is from the same weights in float32, on a sample text."""
    sample = sample_tokens(TextTokenizer(tokenizer))
    found = sample_log_probs(model, sample)
    with _Widened():
        exact, tokens = sample_log_probs(model, sample).topk(min(_LIKELIEST, found.shape[1]))
    return (found.gather(1, tokens) - exact).abs().mean().item()


def _load(settings: ModelSettings, dtype: torch.dtype, device: torch.device) -> LanguageModel:
    model, tokenizer, revision = load(AutoModelForCausalLM, settings.model, settings.revision, dtype, device)
    if dtype == torch.float32 or getattr(model, "is_quantized", False):
        return LanguageModel(model, tokenizer, revision)
    with explaining_device_errors(settings.model, model, device):
        try:
            error = rounding_error(model, tokenizer)
        except Exception as failure:  # An architecture may insist on its own precision in any way.
            if devices.is_device_error(failure) and not devices.is_out_of_memory(failure):
                raise
            logger.info("The model cannot be compared with float32: %s", devices.first_line(failure))
            error = torch.inf
    return LanguageModel(model, tokenizer, revision, error <= TOLERANCE)


class _Widened(TorchFunctionMode):
    """Gives each operation its weights in float32, one at a time, so the model is never in memory twice."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        return function(*map(_widened, arguments), **{k: _widened(v) for k, v in (options or {}).items()})


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, nn.Parameter) and Tensor.is_floating_point(value) else value
