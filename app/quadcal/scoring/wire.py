"""A scorer's results as bytes: an uncompressed NumPy archive, which holds arrays and never code."""

import io
from typing import Any, TypeVar

import numpy as np

from quadcal.scoring.base import ModelIdentity

Result = TypeVar("Result")

MEDIA_TYPE = "application/x-npz"
# The Priority header (RFC 9218) of a query that is part of a fit or an evaluation.
BULK_PRIORITY = "u=6"


def to_bytes(result: Any) -> bytes:
    arrays = {name: value for name, value in vars(result).items() if value is not None}
    arrays["model"] = np.frombuffer(result.model.model_dump_json().encode(), np.uint8)
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def from_bytes(kind: type[Result], data: bytes) -> Result:
    with np.load(io.BytesIO(data), allow_pickle=False) as archive:
        values = dict(archive)
    values["model"] = ModelIdentity.model_validate_json(values["model"].tobytes())
    return kind(**values)
