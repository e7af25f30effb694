"""Serializes a scorer's results as a line of JSON that names the model and the arrays, then the arrays."""

import json
import math
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt

from quadcal.scoring.base import ModelIdentity

Result = TypeVar("Result")

# A worker gives this header with each result. Raise the number whenever a query or an answer changes.
PROTOCOL_HEADER, PROTOCOL = "QuadCal-Protocol", "1"
MEDIA_TYPE = "application/octet-stream"
# This Priority header (RFC 9218) marks a query that is part of a fit or an evaluation.
BULK_PRIORITY = "u=6"


class _Header(BaseModel):
    model: ModelIdentity
    # Each array has a name, a dtype of booleans or plain numbers, and a shape.
    arrays: list[tuple[str, Annotated[str, Field(pattern=r"^[<>|][biuf][1248]$")], list[NonNegativeInt]]]


def to_bytes(result: Any) -> bytes:
    arrays = {name: value for name, value in vars(result).items() if isinstance(value, np.ndarray)}
    layout = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    header = json.dumps({"model": result.model.model_dump(), "arrays": layout})
    return b"".join([header.encode(), b"\n", *(array.tobytes() for array in arrays.values())])


def from_bytes(result_class: type[Result], data: bytes) -> Result:
    """Parse a result. Raise `ValueError` or `TypeError` if the data does not hold exactly one."""
    start = data.index(b"\n") + 1
    header = _Header.model_validate_json(data[:start], strict=True)
    arrays = {}
    for name, dtype, shape in header.arrays:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if name in arrays or start + size > len(data):
            raise ValueError("An array is repeated or incomplete.")
        # The copy is aligned, and may be written to.
        arrays[name] = np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape).copy()
        start += size
    if start != len(data):
        raise ValueError("Bytes follow the last array.")
    return result_class(**{"model": header.model}, **arrays)
