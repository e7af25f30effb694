"""Migrates a version's calibrator and manifest, with one step for each format."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from quadcal.calibrator import Fit
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.priors import shifted
from quadcal.evaluation.sampling import selected_rows
from quadcal.pipeline.features import targets
from quadcal.registry.migrations.tasks import task_to_6

Data: TypeAlias = dict[str, Any]

_MODEL_KEYS = "model", "encoder", "entailment_model"


def _to_2(data: Data) -> Data:
    """Add what identifies a model on an inference server."""
    return _with_in_models(data, {"backend": None, "lacks": (), "probe": None, "tolerance": 0})


def _to_3(data: Data) -> Data:
    """Record that texts were not trimmed, and that keys of `log_probs` had to match exactly."""
    task, novelty = data["task"], data.get("novelty")
    return data | {
        "task": task | {"prompt": task["prompt"] and task["prompt"] | {"trim": False}, "exact_tokens": True},
        "novelty": novelty and novelty | {"rows": len(novelty["references"])},
        "answers": None,
    }


def _to_4(data: Data) -> Data:
    """Record that an encoder gave its mean or first state, and read no prefix."""
    added = {"name_vectors": None, "instability": None}
    return _with_in_models(data, {"own_pooling": False, "text_prefix": ""}) | added


def _to_5(data: Data) -> Data:
    """Record that there was no novelty score besides the distance, and no multilabel student."""

    def with_score(owner: Data) -> Data:
        return owner | {"novelty": owner.get("novelty") and owner["novelty"] | {"score": None}}

    student = data.get("student")
    return with_score(data) | {"student": student and with_score(student) | {"thresholds": None}}


def _to_6(data: Data) -> Data:
    """Spell out the keys that were optional, and keep the rules by which the version read its scores."""
    task, held_out, answers = data["task"], data.get("held_out"), data["answers"]
    if answers is None and held_out and task["kind"] == "classification":
        # Only formats 1 and 2 lack these, and they held every labelled row out.
        answers = shifted(held_out["probabilities"], data["shares"], data["priors"]).argmax(axis=1)
    models = {key: data[key] for key in _MODEL_KEYS if data.get(key)}
    absent = dict.fromkeys(("held_out", "novelty", "correction", "student"))
    return absent | data | {"task": task_to_6(task), "models": models, "answers": answers}


_STEPS: tuple[Callable[[Data], Data], ...] = (_to_2, _to_3, _to_4, _to_5, _to_6)
FORMAT_VERSION = len(_STEPS) + 1


def migrate_calibrator(data: Data) -> Data:
    """Return the contents of `calibrator.joblib` in the current format."""
    for step in _STEPS[data["format_version"] - 1 :]:
        data = step(data)
    return data


def migrate_manifest(manifest: Mapping[str, Any]) -> Data:
    """Return a manifest with the lineage that format 1 lacked: each of its versions became active."""
    return {"lineage": {"after_choices": 0, "same_as": None, "job": None}, **manifest}


def migrate_fit(fit: Fit) -> Fit:
    """Complete what formats 1 to 3 lack and only their examples can supply. Predictions need none of it."""
    calibrator, training = fit.calibrator, fit.training_set
    if (held := calibrator.held_out) is None or calibrator.instability is not None or held.y.ndim > 1:
        return fit
    labelled, random = targets(calibrator.task, training.rows) >= 0, ~selected_rows(training.rows)
    if len(held.y) == np.count_nonzero(labelled):  # Formats 1 and 2 measured the selected rows too.
        kept = random[labelled]
        held = HeldOut(held.probabilities[kept], held.y[kept], held.groups[kept], held.weights[kept])
    # The instability is at most how far the final fit differs from the folds.
    blocks = {name: block[labelled & random] for name, block in training.blocks.items()}
    differs = calibrator.probabilities(blocks, None).argmax(axis=1) != held.probabilities.argmax(axis=1)
    return replace(fit, calibrator=replace(calibrator, held_out=held, instability=float(differs.mean())))


def _with_in_models(data: Data, added: Data) -> Data:
    return data | {key: added | data[key] for key in _MODEL_KEYS if data.get(key)}
