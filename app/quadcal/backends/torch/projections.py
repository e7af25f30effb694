"""Computes linear layers that share one input as a single matrix product."""

import os
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from quadcal.backends.torch.memory import release_freed

X86 = ("AVX2", "AVX512")
_PLAIN_ENCODERS = "BertEncoder", "DebertaV2Encoder", "MPNetEncoder", "RobertaEncoder", "XLMRobertaEncoder"

# oneDNN and torch each keep 1,024 kernels, one for each shape. Batches come in every length, and that many
# kernels take over 500 MB. Both limits are read at the first product.
for _limit in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_limit, "192")


class Projection:
    """Calls the model's layers without changing them. Subclasses take the weights out of the layers."""

    def __init__(self, linears: Sequence[nn.Linear]) -> None:
        self._linears = linears

    def __call__(self, x: Tensor) -> Tensor:
        return torch.cat([linear(x) for linear in self._linears], dim=1)

    def silu(self, x: Tensor) -> Tensor:
        return functional.silu(self(x), inplace=True)

    def times(self, x: Tensor, other: Tensor) -> Tensor:
        return self(x).mul_(other)

    def plus(self, x: Tensor, other: Tensor) -> Tensor:
        return self(x).add_(other)


class Joined(Projection):
    """Concatenates the layers' weights, and runs them as one linear layer."""

    def __init__(self, linears: Sequence[nn.Linear]) -> None:
        self._weight, self._bias = _take_weights(linears)

    def __call__(self, x: Tensor) -> Tensor:
        return functional.linear(x, self._weight, self._bias)


class OneDnn(Projection):
    """Runs the product with oneDNN on x86. torch's default library, MKL, leaves AVX-512 unused on AMD."""

    def __init__(self, linears: Sequence[nn.Linear]) -> None:
        weight, self._bias = _take_weights(linears)
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, 256)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, "none", [], "")

    def silu(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, "swish", [], "")

    def times(self, x: Tensor, other: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.binary(x, other, self._weight, self._bias, "mul")

    def plus(self, x: Tensor, other: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.binary(x, other, self._weight, self._bias, "add")


class Int8(Projection):
    """Runs 8-bit products on x86. Each token has its own scale, so no row depends on its batch."""

    def __init__(self, linears: Sequence[nn.Linear]) -> None:
        weight, self._bias = _take_weights(linears)
        self._scales = weight.abs().amax(dim=1).clamp(min=1e-12) / 63
        rounded = (weight / self._scales[:, None]).round().to(torch.int8)
        self._weight = torch.ops.onednn.qlinear_prepack(rounded, None)
        self._zeros = torch.zeros(len(weight), dtype=torch.long)

    def __call__(self, x: Tensor) -> Tensor:
        scales = x.abs().amax(dim=1, keepdim=True).clamp_(min=1e-12) / 127
        rounded = (x / scales).add_(128.5).to(torch.uint8)
        y = torch.ops.onednn.qlinear_pointwise(
            rounded, 1.0, 128, self._weight, self._scales, self._zeros, None, 1.0, 0, x.dtype, "none", [], ""
        ).mul_(scales)
        return y if self._bias is None else y.add_(self._bias)


class Prepared(nn.Module):
    """Replaces a linear layer of a model that transformers runs, on a CPU."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._product = OneDnn([linear])

    def forward(self, x: Tensor) -> Tensor:
        return self._product(x)


def prepare_linears(model: nn.Module) -> None:
    """Have oneDNN run the layers of a BERT-like model in float32, where it is the faster library."""
    if fastest(next(model.parameters()).device, torch.float32) is not OneDnn:
        return
    # Other architectures may read a layer's weights without calling it.
    for encoder in [each for each in model.modules() if type(each).__name__ in _PLAIN_ENCODERS]:
        for parent in list(encoder.get_submodule("layer").modules()):
            for name, child in parent.named_children():
                if type(child) is nn.Linear:
                    setattr(parent, name, Prepared(child))


def fastest(device: torch.device, dtype: torch.dtype) -> type[Projection]:
    """Return the fastest projection class that works on this device at this precision."""
    if device.type != "cpu" or torch.backends.cpu.get_cpu_capability() not in X86:
        return Joined
    try:
        x = torch.ones(8, 8, dtype=dtype)
        trial = OneDnn([nn.Linear(8, 8, dtype=dtype)])
        trial.plus(trial.times(trial(x), trial.silu(x)), x)
    # This build of torch, or this processor at this precision, lacks the kernels.
    except (RuntimeError, AttributeError):
        return Joined
    return OneDnn


def _take_weights(linears: Sequence[nn.Linear]) -> tuple[Tensor, Tensor | None]:
    """Return the joined weight and bias. The layers are emptied, so the model is never in memory twice."""
    # A copy of an output layer that is tied to the embeddings would be memory that nothing has allowed for.
    weight = torch.cat([linear.weight for linear in linears]) if linears[1:] else linears[0].weight.detach()
    bias = None if linears[0].bias is None else torch.cat([linear.bias for linear in linears])
    for linear in linears:
        del linear.weight
    release_freed()  # The weights were in the heaps of the loader's threads, where nothing reuses them.
    return weight, bias
