"""Chooses the device and the precision, and explains why a GPU cannot be used or is too small."""

import logging
import re
from pathlib import Path

import torch

from quadcal.backends.torch.projections import X86
from quadcal.errors import InvalidInput, quoted

logger = logging.getLogger(__name__)

_DTYPES = {
    "float32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
    "int8": torch.float32,
}
# These are the oldest NVIDIA drivers for each major version of CUDA.
_MIN_DRIVERS = {"12": 525, "13": 580}
# This file exists wherever a host or a container has been given an NVIDIA GPU, usable or not.
_NVIDIA_DEVICE = Path("/dev/nvidiactl")


def choose_device(name: str) -> torch.device:
    """Return the device, once it has computed something. Only `auto` may settle for the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        if name == "cpu" and (reason := unused_gpu()):
            logger.warning("%s Set --device cuda to make this an error, or cpu to accept it.", reason)
    try:
        return _exercise(name)
    except Exception as error:  # torch reports a missing backend with several unrelated classes.
        detail = f"Cannot use the device {quoted(name)}: {_explain(name, error)}"
        raise InvalidInput("invalid_settings", detail) from None


def unused_gpu() -> str | None:
    """Return a warning if the machine has an NVIDIA GPU that torch cannot use."""
    try:
        if _NVIDIA_DEVICE.exists():
            _exercise("cuda")
    except Exception as error:
        return f"The model runs on the CPU, although there is an NVIDIA GPU: {_explain('cuda', error)}"
    return None


def choose_dtype(dtype: str, device: torch.device) -> torch.dtype:
    """Return the precision that a setting names. On a CPU, `auto` may later find bfloat16 to be better."""
    if dtype == "auto":
        # float16 overflows in some models.
        native = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
        return torch.bfloat16 if native else torch.float32
    if dtype == "int8" and (device.type != "cpu" or torch.backends.cpu.get_cpu_capability() not in X86):
        raise InvalidInput("invalid_settings", "The dtype int8 needs an x86 CPU with AVX2.")
    if dtype not in _DTYPES:
        detail = f"The dtype must be auto or one of {', '.join(_DTYPES)}, not {quoted(dtype)}."
        raise InvalidInput("invalid_settings", detail)
    return _DTYPES[dtype]


def describe(device: torch.device) -> str:
    if device.type != "cuda":
        return f"cpu ({torch.get_num_threads()} threads)" if device.type == "cpu" else str(device)
    major, minor = torch.cuda.get_device_capability(device)
    name, total = torch.cuda.get_device_name(device), torch.cuda.mem_get_info(device)[1]
    return f"{device} ({name}, {_gigabytes(total)}, compute capability {major}.{minor})"


def free_bytes(device: torch.device) -> int | None:
    """Return the free memory of a CUDA device, or None for any other."""
    if device.type != "cuda":
        return None
    # The driver counts as used what torch has freed but keeps for its next tensors.
    kept = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + kept


def does_not_fit(name: str, parameters: int, dtype: torch.dtype, free: int | None) -> InvalidInput:
    """Return the error for a model that is too large, with the sizes and what to try.

    `free` is the GPU's free memory without the model, or None if there is no GPU.
    """
    weights = f"{_gigabytes(parameters * dtype.itemsize)} in {str(dtype).removeprefix('torch.')}"
    detail = f"{name!r} does not fit in memory. Its weights take {weights}, and scoring needs more."
    if free is not None:
        detail += f" The GPU has {_gigabytes(free)} free."
    hint = "Free some memory, or choose a smaller model."
    if dtype.itemsize > 2 and (free is None or 2 * parameters < free):
        halved = _gigabytes(2 * parameters)
        hint = f"With --dtype bfloat16, or float16 on an older GPU, they take {halved}. {hint}"
    return InvalidInput("model_too_large", detail, hint=hint)


def is_out_of_memory(error: BaseException) -> bool:
    # Only CUDA's caching allocator raises a dedicated exception.
    said = re.search("out of memory|allocate memory|STATUS_ALLOC_FAILED", str(error))
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(
        isinstance(error, RuntimeError) and said
    )


def is_device_error(error: BaseException) -> bool:
    """Return whether the device is at fault, and not the model or the way that it was called."""
    said = re.match("CUDA error|CUDA driver error|cuDNN error", str(error))
    return isinstance(error, torch.AcceleratorError) or bool(said) or is_out_of_memory(error)


def first_line(error: BaseException) -> str:
    """Return the start of a library's message, which may run on for pages."""
    return str(error).strip().partition("\n")[0][:300].rstrip(".") or type(error).__name__


def _exercise(name: str) -> torch.device:
    # An allocation alone succeeds even on a GPU for which this torch has no kernels.
    ones = torch.ones(8, 8, device=name)
    (ones @ ones).sum().item()
    return ones.device


def _explain(name: str, error: Exception) -> str:
    said, build = first_line(error), f"torch {torch.__version__}"
    if not name.startswith("cuda"):
        return f"{said}. --device takes auto, cpu, mps, cuda or cuda:N."
    if not (cuda := torch.version.cuda):
        return f"{said}." if torch.version.hip else f"{build} was built without CUDA. Install a CUDA build."
    if re.search("too old|driver version is insufficient", said):
        needed = _MIN_DRIVERS.get(cuda.partition(".")[0])
        return (
            f"the NVIDIA driver is too old for {build}, which is built for CUDA {cuda}. Install "
            f"{f'driver {needed} or later' if needed else 'a newer driver'}, or a torch for an older CUDA."
        )
    if "no NVIDIA driver" in said:
        return (
            "no NVIDIA driver was found. Install one. In a container, check that it was given a GPU, and "
            "that LD_LIBRARY_PATH includes the driver's libraries (/usr/local/nvidia/lib64 on GKE)."
        )
    if re.search("No CUDA GPUs|invalid device ordinal", said):
        return (
            f"torch sees {torch.cuda.device_count()} GPUs. Check --device and CUDA_VISIBLE_DEVICES, and that "
            "the container was given a GPU."
        )
    if re.search("no kernel image|ARCH_MISMATCH", said):
        major, minor = torch.cuda.get_device_capability(name)
        return (
            f"the {torch.cuda.get_device_name(name)} has compute capability {major}.{minor}, but {build} "
            f"supports only {', '.join(torch.cuda.get_arch_list())}. Install a build of torch for this GPU."
        )
    return f"{said}. Check the GPU with nvidia-smi."


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:.3g} GB"
