"""Shows the examples that a version was fitted on, as a list or as a picture."""

from typing import cast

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
from quadcal.schemas.examples import Example, ExampleList
from quadcal.service import tasks
from quadcal.service.service import Service

# Drawing costs the cube of the number of labels, and no picture could tell more of them apart.
_MAX_DRAWN_LABELS = 100


def list_training_rows(
    service: Service, task_id: str, version: int | None, names: list[str], cursor: int, limit: int
) -> ExampleList:
    history = service.registry.history(task_id)
    rows = history.open(service.registry.serving_version(history, version).version).training_set().rows
    rows = [row for row in rows if not names or row.where in names][cursor:]
    items = [Example(row=r.where, id=r.id, fields=r.fields, label=r.label) for r in rows[:limit]]
    return ExampleList(items=items, next=str(cursor + limit) if rows[limit:] else None)


def draw_plane(service: Service, task_id: str, version: int | None) -> Plane:
    """Draw the version's Gaussians. If its method has none, QuadCal is fitted on its examples."""
    history, version, calibrator = tasks.load(service, task_id, version, needs="plane")
    training, count = history.open(version).training_set(), len(calibrator.task.labels)
    y = targets(calibrator.task, training.rows)
    if len(set(y.tolist()) - {-1}) < count or count > _MAX_DRAWN_LABELS:
        detail = f"The picture needs an example of every label, and at most {_MAX_DRAWN_LABELS} labels."
        raise InvalidInput("no_picture", detail)
    if SCORES not in training.blocks:
        detail = "This version was saved without its examples' scores. Refit it to draw the picture."
        raise InvalidInput("no_picture", detail)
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
