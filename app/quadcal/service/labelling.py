"""Hands out a pool's texts for labelling: random ones to measure the task, and chosen ones to teach it."""

import hashlib
import random
from collections.abc import Sequence

import numpy as np

from quadcal.calibrator import Calibrator, TrainingSet
from quadcal.methods import Auto
from quadcal.pipeline.choosing import most_instructive
from quadcal.pipeline.features import compute_features
from quadcal.pipeline.model import ModelClient
from quadcal.registry.feedback import read_feedback
from quadcal.registry.pool import pool_size
from quadcal.schemas.requests import LabellingRequest
from quadcal.schemas.responses import TextsToLabel, TextToLabel
from quadcal.service import tasks
from quadcal.service.pool import require_text
from quadcal.service.service import Service
from quadcal.service.unlabelled import sampled_texts
from quadcal.task.rows import Row

_TEXTS_READ = 2000
# If the version has stored no features of unlabelled texts, this many are scored for each one that is chosen.
_SCORED_FOR_EACH = 5


def texts_to_label(service: Service, task_id: str, request: LabellingRequest) -> TextsToLabel:
    history, active, calibrator = tasks.load(service, task_id, request.version, needs="pool")
    version = active
    if not request.version and (latest := max(history.drafts(), default=0)) > active:
        draft = tasks.load(service, task_id, latest)[2]
        if draft.task.labels.keys() == calibrator.task.labels.keys():  # A rollback may have changed them.
            version, calibrator = latest, draft
    task, training = calibrator.task, history.training_set_if_kept(version)
    require_text(task)
    # A draft may hold feedback that has since been taken back, so the active version says what is labelled.
    examples = training.rows if version == active else history.training_set_if_kept(active).rows
    labelled = _labelled([*examples, *read_feedback(service.store, task_id)], task.fields)
    pool = sampled_texts(service.store, task_id, task, labelled, random.getrandbits(32), _TEXTS_READ)
    n_selected = sum(row.sampling == "selected" for row in labelled)

    # Choosing was measured to beat chance only for auto.
    share = request.random_share if calibrator.method.name == Auto.name else 1
    only_random = share == 1 and not n_selected
    # Half of the pool is kept for random draws. Otherwise the choices would leave only easy texts to draw.
    reserved, others = (
        [row for row in pool if (only_random or _digest(row)[0] % 2 == 0) == flag] for flag in (True, False)
    )
    wanted = max(int(request.count * share + random.random()), request.count - len(others))
    with service.lock:
        drawn = _not_handed_out(service, task_id, reserved, wanted)[:wanted]
        service.handed_out.update({(task_id, _digest(row)): True for row in drawn})
        others = _not_handed_out(service, task_id, others, request.count - len(drawn))
    chosen = _choose(service, calibrator, training, others, labelled, request.count - len(drawn))
    with service.lock:
        service.handed_out.update({(task_id, _digest(Row("", item.fields))): True for item in chosen})
    items = [
        TextToLabel(fields=row.fields, id=row.id, sampling="random", guess=None) for row in drawn
    ] + chosen
    random.shuffle(items)
    return TextsToLabel(
        task_id=task_id,
        version=version,
        items=items,
        pool_size=pool_size(service.store, task_id),
        n_random=len(labelled) - n_selected,
        n_selected=n_selected,
    )


def _labelled(rows: Sequence[Row], fields: Sequence[str]) -> list[Row]:
    """Return one row for each text that has a label. It is random if any of them is."""
    ordered = sorted(
        (row for row in rows if row.answer is not None and list(row.fields) == fields),
        key=lambda row: row.sampling == "random",
    )
    return list({row.content: row for row in ordered}.values())


def _not_handed_out(service: Service, task_id: str, rows: list[Row], count: int) -> list[Row]:
    """Leave out the texts that someone is labelling, unless fewer than `count` would be left."""
    fresh, taken = (
        [row for row in rows if ((task_id, _digest(row)) in service.handed_out) == flag]
        for flag in (False, True)
    )
    return fresh + taken[: max(count - len(fresh), 0)]


def _digest(row: Row) -> bytes:
    return hashlib.sha256(row.content.encode()).digest()[:12]


def _choose(
    service: Service,
    calibrator: Calibrator,
    training: TrainingSet,
    rows: list[Row],
    labelled: list[Row],
    count: int,
) -> list[TextToLabel]:
    if not (rows and count):
        return []
    task, wanted = calibrator.task, calibrator.blocks_read
    stored = (
        {row.content: index for index, row in enumerate(training.rows)}
        if wanted <= training.blocks.keys()
        else {}
    )
    if len(known := [row for row in rows if row.content in stored]) >= min(2 * count, len(rows)):
        rows, positions = known, [stored[row.content] for row in known]
        blocks = {name: training.blocks[name][positions] for name in wanted}
    else:
        rows = rows[: _SCORED_FOR_EACH * count]
        blocks = compute_features(task, rows, ModelClient.of(calibrator, service.scorer), wanted).blocks
    best, probabilities = most_instructive(calibrator, training, blocks, labelled, count)
    labels, space = np.array(list(task.labels), object), calibrator.space
    guesses = [labels[own].tolist() for own in space.given(probabilities[best])]
    return [
        TextToLabel(
            fields=rows[index].fields,
            id=rows[index].id,
            sampling="selected",
            guess=guess[0] if space.exclusive else guess,
        )
        for index, guess in zip(best, guesses)
    ]
