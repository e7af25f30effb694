"""Shows the examples that a version was fitted on, as a list or as a picture."""

from typing import Any, cast

import numpy as np

from quadcal.arrays import Floats, Ints
from quadcal.calibrator import Calibrator
from quadcal.caller import run_interruptibly
from quadcal.errors import InvalidInput
from quadcal.evaluation.plane import Plane, draw
from quadcal.methods import QuadCal
from quadcal.methods.blocks import SCORES
from quadcal.methods.quadcal import GaussianMethod
from quadcal.pipeline.features import targets
from quadcal.schemas.examples import Example, ExampleList, FlatExampleList
from quadcal.service import tasks
from quadcal.service.paging import first_page
from quadcal.service.service import Service
from quadcal.task.rows import Row

# Drawing costs the cube of the number of labels, and no picture could tell more of them apart.
_MAX_DRAWN_LABELS = 100


def list_training_rows(
    service: Service, task_id: str, version: int | None, names: list[str], cursor: int, limit: int
) -> ExampleList:
    history = service.registry.history(task_id)
    rows = history.open(service.registry.serving_version(history, version).version).contents().examples()
    rows = [row for row in rows if not names or row.where in names][cursor:]
    items = [
        Example(
            row=r.where, id=r.id, fields=r.fields, label=r.label, labels=_label_list(r), history=r.is_history
        )
        for r in rows[:limit]
    ]
    return ExampleList(items=items, next=str(cursor + limit) if rows[limit:] else None)


def list_flat_rows(
    service: Service, task_id: str, version: int | None, names: list[str], cursor: int, limit: int | None
) -> FlatExampleList:
    """List the demonstrations and then the examples, in the shape that a fit takes."""
    history, version, calibrator = tasks.load(service, task_id, version)
    prompt, rows = calibrator.task.prompt, history.open(version).contents().examples()
    flat: list[dict[str, Any]] = [*prompt.demonstrations] if prompt and not names else []
    # A fit would take the history's labels for trusted ones.
    flat += (_flat(row) for row in rows if (row.where in names if names else not row.is_history))
    items, has_more = first_page(flat[cursor:], limit, service.limits)
    return FlatExampleList(items=items, next=str(cursor + len(items)) if has_more else None)


def _flat(row: Row) -> dict[str, Any]:
    values = {
        "label": row.label,
        "labels": _label_list(row),
        "id": row.id,
        "group": row.group,
        "log_probs": row.log_probs or None,
        "choices": row.choices,
        "domain_premise": row.domain_premise,
    }
    return row.fields | {key: value for key, value in values.items() if value is not None}


def _label_list(row: Row) -> list[str] | None:
    return None if row.labels is None else list(row.labels)


def draw_plane(service: Service, task_id: str, version: int | None) -> Plane:
    """Draw the version's Gaussians. If its method has none, QuadCal is fitted on its examples."""
    history, version, calibrator = tasks.load(service, task_id, version, needs="plane")
    training, count = history.open(version).training_set().scored(), len(calibrator.task.labels)
    y = targets(calibrator.task, training.rows)
    if len(set(y.tolist()) - {-1}) < count or count > _MAX_DRAWN_LABELS:
        detail = f"The picture needs an example of every label, and at most {_MAX_DRAWN_LABELS} labels."
        raise InvalidInput("no_picture", detail)
    if not calibrator.task.has_scores:
        raise InvalidInput("no_picture", "The picture shows label scores, which this task has none of.")
    if SCORES not in training.blocks:
        detail = "This version was saved without its examples' scores."
        raise InvalidInput("no_picture", detail, hint="Refit it to draw the picture.")
    scores, y = training.blocks[SCORES][y >= 0], y[y >= 0]
    return run_interruptibly(lambda: _draw(calibrator, scores, y))


def _draw(calibrator: Calibrator, scores: Floats, y: Ints) -> Plane:
    method = calibrator.method if "plane" in calibrator.method.supports else QuadCal().fit(scores, y)
    shift = (
        np.zeros(scores.shape[1]) if calibrator.priors is None else np.log(calibrator.priors / np.bincount(y))
    )
    if method is calibrator.method and (correction := calibrator.correction):
        live = calibrator.shares if calibrator.priors is None else calibrator.priors
        shift = (correction.offsets + np.log(live / calibrator.shares)) / correction.scale
    return draw(cast(GaussianMethod, method), scores, y, shift)
