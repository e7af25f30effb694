"""Decides which keys of a fit's rows are features, and whether it has a text beside them."""

from collections.abc import Sequence

from quadcal.errors import InvalidInput, listed, quoted
from quadcal.methods import Auto
from quadcal.pipeline.kinds.base import TaskKind
from quadcal.pipeline.specs import FitSpec
from quadcal.task.features import with_all_keys
from quadcal.task.free_text import MAX_COLUMNS, SAMPLED_ROWS, feature_columns, text_columns
from quadcal.task.labels import Labels
from quadcal.task.precomputed import precomputed_scores
from quadcal.task.rows import Row, field_names, is_reserved
from quadcal.task.slots import can_be_slot


def with_features(request: FitSpec, kind: TaskKind) -> FitSpec:
    """Return the request with its `features` spelled out. If it has some, empty `slots` mean no text."""
    spec, rows, names = request.prompt, [*request.examples, *request.history], request.features
    if names is None and spec.template is None and not spec.slots and may_have_features(request, kind):
        keys = list(filter(can_be_slot, field_names(rows)[:MAX_COLUMNS]))
        is_scored = any(row.get("log_probs") is not None for row in rows)
        names = [] if is_scored else feature_columns(rows, keys, "label")
    if not names:
        return request
    kind.require("features")
    keys = field_names(rows)
    if absent := [name for name in names if name not in keys or is_reserved(name)]:
        detail = (
            f"features has {listed(map(quoted, absent))}, but the rows have {listed(map(quoted, keys), 30)}."
        )
        raise InvalidInput("missing_column", detail, params={"option": "feature_column"})
    if spec.template is None and spec.slots is None:
        others = [key for key in keys[:MAX_COLUMNS] if key not in names and can_be_slot(key)]
        texts = ["text"] if "text" in others else text_columns(rows[:SAMPLED_ROWS], others, "label")
        spec = spec.model_copy(update={"slots": texts})
    if spec.template is None and not spec.slots and (spec.shots or spec.demonstrations):
        raise InvalidInput("invalid_prompt", "Rows with no text use no prompt.", hint="Leave prompt out.")
    if spec.demonstrations:
        shown = [dict.fromkeys(names) | row for row in spec.demonstrations]
        spec = spec.model_copy(update={"demonstrations": shown})
    given = {key: with_all_keys(getattr(request, key), names, key) for key in ("examples", "history")}
    return request.model_copy(update={"features": list(dict.fromkeys(names)), "prompt": spec, **given})


def may_have_features(request: FitSpec, kind: TaskKind) -> bool:
    return "features" in kind.supports and request.method in (None, Auto.name)


def has_other_tokens(rows: Sequence[Row], labels: Labels) -> bool:
    """Return whether the rows' `log_probs` mostly have other tokens than the labels, such as ratings."""
    scored = [row for row in rows[:SAMPLED_ROWS] if row.log_probs]
    return bool(scored) and precomputed_scores(scored, labels).listed.any(axis=1).mean() < 0.5
