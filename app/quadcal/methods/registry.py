"""Looks up methods by name."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from quadcal import methods
from quadcal.errors import InvalidInput, explain
from quadcal.methods.base import Method

METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in sorted((getattr(methods, n) for n in methods.__all__), key=lambda m: m.name)
}


def make_method(method_class: type[Method], options: Mapping[str, Any], seed: int) -> Method:
    """Return an unfitted method, after validating its options."""
    model, name = method_class.options_model(), method_class.name
    try:
        method = method_class(**dict(model.model_validate(options)))
    except ValidationError as error:
        valid = ", ".join(model.model_fields) or "none"
        detail = f"{explain(error.errors(), 'options')}. The options of {name} are: {valid}."
        raise InvalidInput("invalid_options", detail) from None
    return method.set_params(random_state=seed) if "random_state" in method.get_params() else method
