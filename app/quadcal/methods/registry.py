"""Methods by name."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from quadcal import methods
from quadcal.errors import InvalidInput, explain, quoted
from quadcal.methods.base import Method
from quadcal.task.task import Kind

METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in sorted((getattr(methods, n) for n in methods.__all__), key=lambda m: m.name)
}

DEFAULT_METHODS: dict[Kind, str] = {"classification": "quadcal", "choice": "none", "generation": "cc"}


def make_method(name: str | None, kind: Kind, options: Mapping[str, Any], seed: int) -> Method:
    name = DEFAULT_METHODS[kind] if name is None else name
    usable = [other for other, method in METHODS.items() if kind in method.kinds]
    if name not in usable:
        problem = f"makes no sense for a {kind} task" if name in METHODS else "does not exist"
        detail = f"The method {quoted(name)} {problem}. Use one of: {', '.join(usable)}."
        raise InvalidInput("invalid_method", detail)
    model = METHODS[name].options_model()
    if kind == "choice":
        # There the premise describes the task, so it may stay in the request while methods are compared.
        options = {k: v for k, v in options.items() if k != "domain_premise" or k in model.model_fields}
    try:
        method = METHODS[name](**dict(model.model_validate(options)))
    except ValidationError as error:
        known = ", ".join(model.model_fields) or "none"
        detail = f"{explain(error.errors(), 'options')}. The options of {name} are: {known}."
        raise InvalidInput("invalid_options", detail) from None
    return method.set_params(random_state=seed) if "random_state" in method.get_params() else method
