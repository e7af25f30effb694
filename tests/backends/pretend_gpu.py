"""Stands in for a GPU. Its tensors keep real values on the CPU, but report cuda:0 and obey CUDA's rules.

It finds a tensor on the wrong device, and counts how often the host waits. It cannot find a kernel's faults.
"""

import threading
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

CPU, CUDA = torch.device("cpu"), torch.device("cuda:0")
_PROPERTIES = {"device": CUDA, "is_cuda": True, "is_cpu": False}
_READS = {"item", "tolist", "__bool__", "__int__", "__float__"}
# These accept tensors of both devices. `__set__` is how a module moves its weights.
_MIXING = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}


def on_gpu(tensor):
    # The mark is on the storage, so that views and parameters share it.
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _tensors(value):
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in _tensors(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def _marked(result):
    for tensor in _tensors(result):
        tensor.untyped_storage().on_gpu = True
    return result


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.reads = 0
        self.free_bytes = 16 * 10**9
        self.trained = False

    def __torch_function__(self, function, types, arguments=(), keys=None):
        name, keys = function.__name__, dict(keys or {})
        if name == "__get__":
            attribute, inside = function.__self__.__name__, on_gpu(arguments[0])
            if inside and attribute in _PROPERTIES:
                return _PROPERTIES[attribute]
            result = function(*arguments)
            return _marked(result) if inside and attribute == "grad" else result
        if name in ("to", "cpu", "cuda"):
            return self._move(name, *arguments, **keys)
        if name in _MIXING or name == "_parse_to":
            return function(*arguments, **keys)

        tensors = _tensors((*arguments, *keys.values()))
        inside = any(map(on_gpu, tensors))
        if (device := keys.get("device")) is not None:
            if torch.device(device).type != "cuda":
                return function(*arguments, **keys)
            # A tensor that is made from an array would otherwise share its memory.
            return _marked(function(*arguments, **keys | {"device": CPU}).clone())
        if not inside:
            return function(*arguments, **keys)
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        # CUDA accepts a scalar from the host, and indices.
        checked = {"__getitem__": arguments[:1], "__setitem__": arguments[::2]}.get(name, tensors)
        if not all(on_gpu(tensor) for tensor in _tensors(checked) if tensor.dim()):
            raise RuntimeError(f"Expected all tensors to be on the same device in {name}")
        if name == "scaled_dot_product_attention":
            assert all(part.stride(1) for part in arguments[1:3]), "The keys have a head stride of 0."
        self.reads += name in _READS
        self.trained |= name == "backward"
        return _marked(function(*arguments, **keys))

    def _move(self, name, tensor, *arguments, **keys):
        inside = on_gpu(tensor)
        if name != "to":
            device, dtype = torch.device(name), None
        elif arguments and isinstance(other := arguments[0], torch.Tensor):
            device, dtype = CUDA if on_gpu(other) else other.device, other.dtype
        else:
            keys.pop("copy", None)
            device, dtype = torch._C._nn._parse_to(*arguments, **keys)[:2]
        arrives = device.type == "cuda" if device else inside
        if arrives and not inside and tensor.nbytes > self.free_bytes:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        self.reads += inside and not arrives
        moved = tensor.to(CPU if arrives else device, dtype, copy=arrives != inside)
        return _marked(moved) if arrives else moved


@contextmanager
def pretend_gpu():
    """Gives this thread, and those that start in the block, a GPU of compute capability 9."""
    # Subclasses of Thread override `run`, so the GPU is given one level further out.
    gpu, run = PretendGpu(), threading.Thread._bootstrap_inner

    def run_with_gpu(thread):
        with gpu:
            run(thread)

    answers = {
        "is_available": lambda: True,
        "get_device_capability": lambda _=None: (9, 0),
        "get_device_name": lambda _: "Pretend GPU",
        "mem_get_info": lambda _: (gpu.free_bytes, 16 * 10**9),
        "is_current_stream_capturing": lambda: False,
    }
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **answers))
        stack.enter_context(patch.object(threading.Thread, "_bootstrap_inner", run_with_gpu))
        yield stack.enter_context(gpu)
