"""Converts objects to the plain data that is stored, and back.

Every stored key is spelled out here, so renaming an attribute cannot change the format unnoticed. A method
lists its own keys in `Method.stored`. Earlier formats reach this module through `migrations.py`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any, TypeAlias

from quadcal.calibrator import Calibrator
from quadcal.evaluation.correction import Correction
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.novelty import Landscape, Novelty, NoveltyScore, Scope, Space
from quadcal.methods.base import Method
from quadcal.pipeline.kinds import KINDS
from quadcal.registry.stored_task import dump_task, load_task
from quadcal.scoring.base import ModelIdentity
from quadcal.student.deferral import Trial
from quadcal.student.network import Network
from quadcal.student.student import Student

Data: TypeAlias = Mapping[str, Any]

# These are the stored keys of each class. All but those of a trial are also the names of its attributes.
_CALIBRATOR = "shares", "priors", "answers", "name_vectors", "instability"
_IDENTITY = (
    *("name", "revision", "dtype", "chat_template", "rendering", "profile"),
    *("backend", "lacks", "probe", "tolerance", "own_pooling", "text_prefix"),
)
_HELD_OUT = "probabilities", "y", "groups", "weights"
_CORRECTION = "scale", "offsets"
_STUDENT = "max_disagreement", "teacher_checksum", "stand_ins"
_TRIAL = "student_probabilities", "teacher_probabilities", "shares", "thresholds"
_NOVELTY = "block", "references", "threshold", "rows"
_SCORE = "weights", "usual"
_SPACE = "centre", "scale", "directions", "damping", "lift"
_LANDSCAPE = "means", "duals", "marked", "pool", "pool_novelty"
_SCOPE = "slope", "offset", "scores", "probabilities", "groups"


def dump_calibrator(calibrator: Calibrator) -> dict[str, Any]:
    held_out, correction = calibrator.held_out, calibrator.correction
    return {
        "task": dump_task(calibrator.task),
        "method": _dump_method(calibrator.method),
        "models": {source: _dump(model, _IDENTITY) for source, model in calibrator.models.items()},
        "held_out": held_out and _dump(held_out, _HELD_OUT),
        "novelty": calibrator.novelty and _dump_novelty(calibrator.novelty),
        "correction": correction and _dump(correction, _CORRECTION),
        "student": calibrator.student and _dump_student(calibrator.student),
        **_dump(calibrator, _CALIBRATOR),
    }


def load_calibrator(data: Data, network: Network | None) -> Calibrator:
    """Read a calibrator. It has its student only if the student's `network` is given."""
    task = load_task(data["task"])
    models = {source: ModelIdentity(**_pick(own, _IDENTITY)) for source, own in data["models"].items()}
    return Calibrator(
        task=task,
        method=KINDS[task.kind].method_class(data["method"]["name"]).from_state(data["method"]),
        models=models,
        held_out=data["held_out"] and HeldOut(**_pick(data["held_out"], _HELD_OUT)),
        novelty=data["novelty"] and _load_novelty(data["novelty"]),
        correction=data["correction"] and Correction(**_pick(data["correction"], _CORRECTION)),
        student=_load_student(data["student"], network) if network else None,
        **_pick(data, _CALIBRATOR),
    )


def _dump(value: object, keys: Iterable[str]) -> dict[str, Any]:
    return {key: getattr(value, key) for key in keys}


def _pick(data: Data, keys: Iterable[str]) -> dict[str, Any]:
    return {key: data[key] for key in keys}


def _dump_student(student: Student) -> dict[str, Any]:
    return {
        **dict(zip(_TRIAL, (getattr(student.trial, each.name) for each in fields(Trial)), strict=True)),
        **_dump(student, _STUDENT),
        "novelty": student.novelty and _dump_novelty(student.novelty),
    }


def _load_student(data: Data, network: Network) -> Student:
    trial, novelty = Trial(*_pick(data, _TRIAL).values()), data["novelty"] and _load_novelty(data["novelty"])
    return Student(network, trial, novelty=novelty, **_pick(data, _STUDENT))


def _dump_novelty(novelty: Novelty) -> dict[str, Any]:
    return _dump(novelty, _NOVELTY) | {"score": novelty.score and _dump_score(novelty.score)}


def _load_novelty(data: Data) -> Novelty:
    return Novelty(**_pick(data, _NOVELTY), score=data["score"] and _load_score(data["score"]))


def _dump_score(score: NoveltyScore) -> dict[str, Any]:
    return {
        **_dump(score.landscape.space, _SPACE),
        **_dump(score.landscape, _LANDSCAPE),
        "examples": score.landscape.undamped,
        **_dump(score, _SCORE),
        "scope": score.scope and _dump(score.scope, _SCOPE),
    }


def _load_score(data: Data) -> NoveltyScore:
    landscape = Landscape(Space(**_pick(data, _SPACE)), undamped=data["examples"], **_pick(data, _LANDSCAPE))
    scope = data["scope"] and Scope(**_pick(data["scope"], _SCOPE))
    return NoveltyScore(landscape, scope=scope, **_pick(data, _SCORE))


def _dump_method(method: Method) -> dict[str, Any]:
    state = method.state()
    if undeclared := set(state["learned"]) - {"classes_", "n_features_in_", *method.stored}:
        raise TypeError(f"{type(method).__name__}.stored does not list {sorted(undeclared)}.")
    return state
