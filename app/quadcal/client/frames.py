"""Converts from and to pandas' data frames. pandas is imported only when a caller asks for a frame."""

from importlib import import_module
from typing import Any

from ..answers import Predictions
from ..errors import InvalidInput

_COLUMNS = ("label", "confidence", "novelty", "atypical", "truncated", "censored", "answered_by")
# A prediction has these keys only if the request or the task calls for them.
_FURTHER_COLUMNS = ("index", "abstain", "prediction_set", "decision", "similar_examples")


def is_frame(value: object) -> bool:
    return hasattr(value, "iloc") and hasattr(value, "columns")


def frame_to_json(frame: Any) -> str:
    """Serialize a data frame with pandas, which handles its dates and missing values."""
    try:
        return frame.to_json(orient="records", date_format="iso", double_precision=15, default_handler=str)
    except ValueError as error:
        raise InvalidInput("invalid_request", f"The data frame cannot be written as JSON: {error}") from None


def require_pandas() -> Any:
    try:
        return import_module("pandas")
    except ImportError:
        detail = "Predictions as a data frame need pandas."
        raise InvalidInput("invalid_settings", detail, hint="Install it, or call predict.") from None


def predictions_frame(answer: Predictions, inputs: Any) -> Any:
    """Return a row for each prediction, under the index of `inputs` if that is a data frame or a series."""
    predictions = answer["predictions"]
    first = set(predictions[0] if predictions else ())
    # A multilabel task's `label` and `confidence` describe its likeliest label, which is not its answer.
    keys = ["labels", *_COLUMNS[2:]] if "labels" in first else list(_COLUMNS)
    keys += [key for key in _FURTHER_COLUMNS if key in first]
    columns: dict[str, list[Any]] = {key: [each.get(key) for each in predictions] for key in keys}
    shares = [each["probabilities"] or {} for each in predictions]
    for label in dict.fromkeys(label for own in shares for label in own):
        columns[f"p_{label}"] = [own.get(label) for own in shares]
    frame = require_pandas().DataFrame(columns, index=inputs.index if hasattr(inputs, "iloc") else None)
    frame.attrs.update({key: value for key, value in answer.items() if key != "predictions"})
    return frame
