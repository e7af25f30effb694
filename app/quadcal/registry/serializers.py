"""Converts objects to the plain data that is stored, and back.

Every stored key is spelled out here, so renaming an attribute cannot change the format unnoticed. A method
lists its own keys in `Method.stored`. Earlier formats reach this module through `migrations/`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any, TypeAlias

import numpy as np

from quadcal.calibrator import Calibrator
from quadcal.evaluation.certainty import SurestAnswers
from quadcal.evaluation.correction import Correction
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.novelty import Landscape, Novelty, Reach, Scope, Space
from quadcal.methods.base import Method
from quadcal.pipeline.kinds import KINDS
from quadcal.registry.stored_task import dump_task, load_task
from quadcal.scoring.base import ModelIdentity
from quadcal.stages.base import Stage
from quadcal.stages.method import MethodStage
from quadcal.stages.student import Student
from quadcal.student.deferral import Trial
from quadcal.student.network import Network
from quadcal.student.student import StudentFiles
from quadcal.student.tuned import Tuned

Data: TypeAlias = Mapping[str, Any]

# These are the stored keys of each class. All but those of a trial are also the names of its attributes.
_CALIBRATOR = "priors", "answers", "name_vectors", "instability", "marked_weight", "n_checked"
_IDENTITY = (
    *("name", "revision", "dtype", "chat_template", "rendering", "profile"),
    *("backend", "lacks", "probe", "tolerance", "own_pooling", "text_prefix", "like_float32"),
)
_HELD_OUT = "probabilities", "y", "groups", "weights"
_CORRECTION = "scale", "offsets"
_STUDENT = "max_disagreement", "learned", "held"
_TRIAL = "student_probabilities", "teacher_probabilities", "shares", "thresholds", "by_label"
_NOVELTY = "block", "rows", "weights", "usual"
_SUREST = "leads", "probabilities", "lowest_score"
_REACH = "references", "radius", "width", "height"
_SPACE = "centre", "scale", "directions", "damping", "lift"
_LANDSCAPE = "means", "duals", "marked", "pool", "pool_novelty"
_SCOPE = "slope", "offset", "scores", "probabilities", "groups"


def dump_calibrator(calibrator: Calibrator) -> dict[str, Any]:
    return {
        "task": dump_task(calibrator.task),
        "stages": list(map(_dump_stage, calibrator.stages)),
        "models": {source: _dump(model, _IDENTITY) for source, model in calibrator.models.items()},
        "tuned": calibrator.tuned and _dump_tuned(calibrator.tuned),
        **_dump(calibrator, _CALIBRATOR),
    }


def load_calibrator(data: Data, network: Network | None) -> Calibrator:
    """Read a calibrator. It has its student only if the student's `network` is given."""
    task = load_task(data["task"])
    models = {source: ModelIdentity(**_pick(own, _IDENTITY)) for source, own in data["models"].items()}
    stages = [
        _load_student(own, network)
        if own["kind"] == "student" and network
        else load_method_stage(own, task.kind)
        for own in data["stages"]
        if network or own["kind"] != "student"
    ]
    if not isinstance(stages[-1], MethodStage):
        raise ValueError("its last stage has no method")
    tuned = data["tuned"] and _load_tuned(data["tuned"])
    return Calibrator(task, tuple(stages), models, tuned=tuned, **_pick(data, _CALIBRATOR))


def load_method_stage(data: Data, kind: str) -> MethodStage:
    return MethodStage(
        KINDS[kind].method_class(data["method"]["name"]).from_state(data["method"]),
        data["shares"],
        data["correction"] and Correction(**_pick(data["correction"], _CORRECTION)),
        data["surest"] and SurestAnswers(**_pick(data["surest"], _SUREST)),
        **_load_shared(data),
    )


def dump_novelty(novelty: Novelty) -> dict[str, Any]:
    return {
        **_dump(novelty, _NOVELTY),
        **_dump(novelty.reach, _REACH),
        **_dump(novelty.landscape.space, _SPACE),
        **_dump(novelty.landscape, _LANDSCAPE),
        "examples": novelty.landscape.undamped,
        "scope": novelty.scope and _dump(novelty.scope, _SCOPE),
    }


def _dump(value: object, keys: Iterable[str]) -> dict[str, Any]:
    return {key: getattr(value, key) for key in keys}


def _pick(data: Data, keys: Iterable[str]) -> dict[str, Any]:
    return {key: data[key] for key in keys}


def _dump_tuned(tuned: Tuned) -> dict[str, Any]:
    onnx, tokenizer = (np.frombuffer(content, np.uint8) for content in tuned.files)
    return {"onnx": onnx, "tokenizer": tokenizer, "lesson": tuned.lesson}


def _load_tuned(data: Data) -> Tuned:
    return Tuned(StudentFiles(data["onnx"].tobytes(), data["tokenizer"].tobytes()), data["lesson"])


def _dump_stage(stage: Stage) -> dict[str, Any]:
    shared = {
        "held_out": stage.held_out and _dump(stage.held_out, _HELD_OUT),
        "novelty": stage.novelty and dump_novelty(stage.novelty),
    }
    if isinstance(stage, Student):
        trial = zip(_TRIAL, (getattr(stage.trial, each.name) for each in fields(Trial)), strict=True)
        return {"kind": "student", **dict(trial), **_dump(stage, _STUDENT), **shared}
    assert isinstance(stage, MethodStage)
    return {
        "kind": "method",
        "method": _dump_method(stage.method),
        "shares": stage.shares,
        "correction": stage.correction and _dump(stage.correction, _CORRECTION),
        "surest": stage.surest and _dump(stage.surest, _SUREST),
        **shared,
    }


def _load_student(data: Data, network: Network) -> Student:
    return Student(
        network, Trial(*_pick(data, _TRIAL).values()), **_pick(data, _STUDENT), **_load_shared(data)
    )


def _load_shared(data: Data) -> dict[str, Any]:
    return {
        "held_out": data["held_out"] and HeldOut(**_pick(data["held_out"], _HELD_OUT)),
        "novelty": data["novelty"] and _load_novelty(data["novelty"]),
    }


def _load_novelty(data: Data) -> Novelty:
    landscape = Landscape(Space(**_pick(data, _SPACE)), undamped=data["examples"], **_pick(data, _LANDSCAPE))
    scope = data["scope"] and Scope(**_pick(data["scope"], _SCOPE))
    return Novelty(
        landscape=landscape, reach=Reach(**_pick(data, _REACH)), scope=scope, **_pick(data, _NOVELTY)
    )


def _dump_method(method: Method) -> dict[str, Any]:
    state = method.state()
    if undeclared := set(state["learned"]) - {"classes_", "n_features_in_", *method.stored}:
        raise TypeError(f"{type(method).__name__}.stored does not list {sorted(undeclared)}.")
    return state
