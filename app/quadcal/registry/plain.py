"""Writes and reads joblib files that hold plain data only, as `joblib.load` would run any code in one."""

import io
import math
import pickle
import re
from collections.abc import Sequence
from operator import methodcaller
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


# These are all that `dumps` writes. None of them allocates memory for a size that the file only claims.
_OPCODES = (
    *("PROTO", "FRAME", "STOP", "MARK", "MEMOIZE", "BINGET", "LONG_BINGET", "NONE", "NEWTRUE", "NEWFALSE"),
    *("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "SHORT_BINUNICODE", "BINUNICODE", "EMPTY_LIST"),
    *("APPEND", "APPENDS", "EMPTY_DICT", "SETITEM", "SETITEMS", "EMPTY_TUPLE", "TUPLE", "TUPLE1", "TUPLE2"),
    *("TUPLE3", "STACK_GLOBAL", "REDUCE", "NEWOBJ", "BUILD"),
)
# One byte can make an object or repeat a long text. An opcode is a step, and so is each piece of such a text.
_MAX_STEPS, _CHARS_PER_STEP = 1_000_000, 64
_MAX_AXES = 8


class _PlainUnpickler(pickle._Unpickler):
    """Builds containers, numbers, text and arrays of them. It never calls or changes a class of a library."""

    stack: list[Any]

    def __init__(self, content: bytes) -> None:
        self._file = io.BytesIO(content)
        self._size, self._steps = len(content), 0
        super().__init__(self._file)

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _STAND_INS:
            raise pickle.UnpicklingError(f"it holds {module}.{name}, which is not plain data")
        return _STAND_INS[module, name]

    def _step(self, opcode: str) -> None:
        if opcode.startswith("SETITEM"):
            # Other keys could be made slow to hash, or to collide.
            keys = self.stack[::2] if opcode == "SETITEMS" else self.stack[-2:-1]
            if not all(type(key) is str or (type(key) is int and abs(key) < 2**32) for key in keys):
                raise pickle.UnpicklingError("it has a key that is not plain data")
        if opcode == "BUILD":
            self._build()
        else:
            pickle._Unpickler.dispatch[getattr(pickle, opcode)[0]](self)  # type: ignore[arg-type]
        if opcode.endswith("BINGET"):
            # A few containers that each hold the last one twice would be vast once they are copied.
            if isinstance(repeated := self.stack[-1], list | dict | tuple | np.ndarray):
                raise pickle.UnpicklingError("it holds a container twice, which is not plain data")
            self._steps += len(repeated) // _CHARS_PER_STEP if isinstance(repeated, str) else 0
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise pickle.UnpicklingError(f"it holds more than {_MAX_STEPS:,} values")

    def _refuse(self) -> None:
        raise pickle.UnpicklingError("it has an opcode that plain data does not need")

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
        check_claim(shape, dtype, self._size - self._file.tell())
        flat = np.frombuffer(self._file.read(math.prod(shape) * dtype.itemsize), dtype)
        return flat.astype(dtype.newbyteorder("=")).reshape(shape, order=state["order"])

    dispatch: ClassVar = dict.fromkeys(range(256), _refuse) | {  # type: ignore[assignment]
        getattr(pickle, name)[0]: methodcaller("_step", name) for name in _OPCODES
    }


def check_claim(shape: Sequence[Any], dtype: np.dtype[Any], available: int) -> None:
    """Refuse an array's header if it claims more than the `available` bytes, or is vast though empty."""
    if len(shape) <= _MAX_AXES and all(type(size) is int and size >= 0 for size in shape):
        nonempty = math.prod(filter(None, shape)) * max(dtype.itemsize, 1)
        if nonempty <= (available if all(shape) else _MAX_STEPS):
            return
    raise ValueError("an array claims more than the file holds")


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
