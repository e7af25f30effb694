"""Writes and reads joblib files that hold plain data only, as `joblib.load` would run any code in one."""

import io
import math
import pickle
import re
from typing import Any, ClassVar

import joblib
import numpy as np


class _Dtype:
    """Stands in for NumPy's dtype, whose own unpickling could be made to read raw bytes as objects."""

    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[biufU]\d+", code):
            raise pickle.UnpicklingError("it holds an array of objects, which is not plain data")
        self.dtype = np.dtype(code)


class _Array:
    """Stands in for joblib's description of an array, whose bytes follow it in the file."""


_STAND_INS = {
    ("joblib.numpy_pickle", "NumpyArrayWrapper"): _Array,
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): None,
}


class _PlainUnpickler(pickle._Unpickler):
    """Builds containers, numbers, text and arrays of them. It never calls or changes a class of a library."""

    stack: list[Any]

    def __init__(self, content: bytes) -> None:
        self._file = io.BytesIO(content)
        super().__init__(self._file)

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _STAND_INS:
            raise pickle.UnpicklingError(f"it holds {module}.{name}, which is not plain data")
        return _STAND_INS[module, name]

    def _build(self) -> None:
        state, made = self.stack.pop(), self.stack[-1]
        if isinstance(made, _Dtype):
            made.dtype = made.dtype.newbyteorder(state[1])
        elif isinstance(made, _Array):
            self.stack[-1] = self._read_array(state)
        else:
            raise pickle.UnpicklingError("it changes an object, which is not plain data")

    def _read_array(self, state: dict[str, Any]) -> Any:
        if state.get("numpy_array_alignment_bytes") is not None:
            self._file.read(self._file.read(1)[0])
        dtype, shape = state["dtype"].dtype, state["shape"]
        flat = np.frombuffer(self._file.read(math.prod(shape) * dtype.itemsize), dtype)
        return flat.astype(dtype.newbyteorder("=")).reshape(shape, order=state["order"])

    dispatch: ClassVar = pickle._Unpickler.dispatch | {pickle.BUILD[0]: _build}  # type: ignore[assignment]


def dumps(value: Any) -> bytes:
    buffer = io.BytesIO()
    joblib.dump(_plain(value), buffer, protocol=4)
    return buffer.getvalue()


def loads(content: bytes) -> Any:
    return _PlainUnpickler(content).load()


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if value is None or type(value) in (str, int, float, bool, np.ndarray):
        return value
    raise TypeError(f"{type(value)} is not plain data")
