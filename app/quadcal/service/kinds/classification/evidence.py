"""What is known about a classification task's rows: label scores, hidden states and embeddings."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from quadcal.arrays import Bools, Ints
from quadcal.errors import InvalidInput
from quadcal.methods.blocks import ENCODER, SCORES, STATES, Blocks
from quadcal.service.model import Model
from quadcal.task.precomputed import precomputed_scores
from quadcal.task.rows import Row
from quadcal.task.task import Task


@dataclass(frozen=True)
class Evidence:
    blocks: Blocks
    truncated: Bools
    censored: Bools  # (rows, labels)


def gather(
    task: Task, rows: Sequence[Row], model: Model, wanted: Collection[str], known: Blocks | None = None
) -> Evidence:
    """The `known` blocks, and those `wanted` that these rows and this backend can give."""
    shape = len(rows), len(task.labels)
    evidence = Evidence(dict(known or {}), np.zeros(len(rows), dtype=bool), np.zeros(shape, dtype=bool))
    missing = set(wanted) - set(evidence.blocks)
    given = [index for index, row in enumerate(rows) if row.log_probs is not None]
    texts = [index for index, row in enumerate(rows) if row.log_probs is None]
    inputs = [rows[index].fields for index in texts]
    states = not given and task.scoring != "channel" and not missing.isdisjoint(STATES)
    if states or SCORES in missing or given:
        scores = evidence.blocks[SCORES] = np.empty(shape)
        scores[given], evidence.censored[given] = precomputed_scores([rows[i] for i in given], task.labels)
        if inputs:
            scored = model.score(inputs, states=states)
            scores[texts], evidence.truncated[texts] = scored.log_probs, scored.truncated
            if scored.states is not None:
                evidence.blocks.update(zip(STATES, scored.states.swapaxes(0, 1)))
    if ENCODER in missing and inputs and not given:
        evidence.blocks[ENCODER] = model.embed(inputs)
    return evidence


def require(evidence: Evidence, needed: Collection[str], rows: Sequence[Row]) -> None:
    if set(needed) <= set(evidence.blocks):
        return
    where = next((row.where for row in rows if row.log_probs is not None), rows[0].where)
    raise InvalidInput(
        "text_required", f"This calibrator reads features of the text, so {where} cannot be log_probs."
    )


def targets(task: Task, rows: Sequence[Row]) -> Ints:
    """Each row's column, or -1 if it has no label."""
    columns = {name: column for column, name in enumerate(task.labels)}
    return np.array([columns.get(row.label or "", -1) for row in rows], dtype=int)
