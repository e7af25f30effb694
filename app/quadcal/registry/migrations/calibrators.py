"""Migrates a version's calibrator, with one step for each format."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from quadcal.arrays import Floats
from quadcal.calibrator import Fit
from quadcal.evaluation.certainty import SurestAnswers
from quadcal.evaluation.crossval import Sample
from quadcal.evaluation.novelty_fit import fit_novelty, fit_reach
from quadcal.evaluation.priors import shifted
from quadcal.evaluation.sampling import labelled_rows, selected_rows
from quadcal.methods.blocks import NAMES, SCORES
from quadcal.methods.earning import GUESS
from quadcal.pipeline.sources import SOURCES
from quadcal.registry.migrations.tasks import task_to_6
from quadcal.registry.serializers import dump_novelty, load_method_stage

Data: TypeAlias = dict[str, Any]

# Up to format 5, each model was a key of the calibrator, under its source's name.
_MODEL_KEYS = [source.name for source in SOURCES]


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
    """Make a list of stages, each with one detector, and keep the rules by which scores were read."""
    data = dict.fromkeys(("held_out", "novelty", "correction", "student")) | data
    task, held_out, answers = data["task"], data["held_out"], data["answers"]
    if answers is None and held_out and task["kind"] == "classification":
        # Only formats 1 and 2 lack these, and they held every labelled row out.
        answers = shifted(held_out["probabilities"], data["shares"], data["priors"]).argmax(axis=1)
    last = {key: data[key] for key in ("method", "shares", "correction", "held_out")}
    last["method"] = _one_auto(data["method"], task["kind"], data["shares"])
    last |= {"kind": "method", "novelty": _one_detector(data["novelty"]), "surest": None}
    stage = load_method_stage(last, task["kind"])
    if data["novelty"] and stage.blocks_read == {SCORES} and stage.method.exclusive:
        scores = data["novelty"]["references"]
        # These versions keep their answers, except where the model was plainly sure.
        surest = SurestAnswers.of(scores, stage.probabilities({SCORES: scores}))
        last["surest"] = vars(surest) | {"lowest_score": np.log(0.5)}
    stages = [last]
    if student := data["student"]:
        own = (
            None
            if student["stand_ins"] is None
            else data["held_out"] | {"probabilities": student["stand_ins"]}
        )
        student |= {"kind": "student", "held_out": own, "learned": [], "held": [], "by_label": False}
        stages.insert(0, student | {"novelty": _one_detector(student.get("novelty"))})
    models = {key: data[key] | {"like_float32": False} for key in _MODEL_KEYS if data.get(key)}
    added = {"stages": stages, "models": models, "answers": answers, "marked_weight": 1.0}
    added |= {"n_checked": None, "tuned": None}
    added["name_vectors"] = {} if data["name_vectors"] is None else {"encoder": data["name_vectors"]}
    return data | added | {"task": task_to_6(task)}


def _one_auto(method: Data, kind: str, shares: Floats) -> Data:
    """Make the fit from descriptions, and the similarity to the labels' names, guesses within one `auto`."""
    learned = dict(method["learned"])
    if not method["name"].startswith("auto"):
        return method
    if kind == "multilabel":
        return method | {"learned": learned | {"guess_": None}}
    guesses, names, classes = {}, learned.pop("names_", None), len(learned["classes_"])
    if learned.pop("n_labelled_", None) is not None:
        guesses[GUESS] = {key: learned.pop(f"{key}_") for key in ("centres", "scales", "weights", "offsets")}
        head = {"weights": np.eye(classes), "bias": np.zeros(classes), "chance": 1.0}
        learned |= {
            "blend_": {GUESS: 1.0},
            "scales_": {GUESS: 1.0},
            "heads_": [head],
            "ridges_": {},
            "others_": {},
        }
    elif NAMES in learned["blend_"]:
        guesses[NAMES] = {"centres": {NAMES: names["centre"]}, "scales": {}, "offsets": np.zeros(classes)}
        guesses[NAMES]["weights"] = np.eye(classes) / names["temperature"]
    learned |= {"guesses_": guesses, "unseen_": np.empty(0, int), "scarce_": None, "shares_": shares}
    learned["gate_"] = None
    return method | {"name": "auto", "learned": learned}


def _one_detector(novelty: Data | None) -> Data | None:
    """Make the distance a part of the novelty score. Where there was no score, fit one on the references."""
    if novelty is None:
        return None
    if score := novelty["score"]:
        return novelty | score | vars(fit_reach(novelty["references"], novelty["rows"], score["usual"]))
    block, rows = novelty["block"], np.arange(len(novelty["references"]))
    # The labels of those examples were not kept, so all count as having one label.
    sample = Sample({block: novelty["references"]}, np.zeros_like(rows), rows, rows >= novelty["rows"])
    fitted = fit_novelty(block, sample, lambda _: np.ones((len(rows), 1)))
    return dump_novelty(fitted) if fitted else None


_STEPS: tuple[Callable[[Data], Data], ...] = (_to_2, _to_3, _to_4, _to_5, _to_6)


def migrate_calibrator(data: Data) -> Data:
    """Return the contents of `calibrator.joblib` in the current format."""
    for step in _STEPS[data["format_version"] - 1 :]:
        data = step(data)
    return data


def migrate_fit(fit: Fit) -> Fit:
    """Complete what earlier formats lack and only their examples can supply. Predictions need none of it."""
    old, training = fit.calibrator, fit.training_set
    if (held := old.last.held_out) is None or old.instability is not None:
        return fit
    labelled, random = labelled_rows(old.task, training.rows), ~selected_rows(training.rows)
    is_complete = len(held.y) == np.count_nonzero(labelled)
    if not old.space.exclusive:  # Format 5 kept a multilabel task's predictions only for its random rows.
        answers = old.space.answers(held.probabilities) if is_complete else None
        return replace(fit, calibrator=replace(old, answers=answers, instability=0.0))
    if is_complete:  # Formats 1 and 2 measured the selected rows too.
        held = held.take(random[labelled])
    # The instability is at most how far the final fit differs from the folds.
    blocks = {name: block[labelled & random] for name, block in training.blocks.items()}
    differs = old.probabilities(blocks, None).argmax(axis=1) != held.probabilities.argmax(axis=1)
    stages = (*old.stages[:-1], replace(old.last, held_out=held))
    return replace(fit, calibrator=replace(old, stages=stages, instability=float(differs.mean())))


def _with_in_models(data: Data, added: Data) -> Data:
    return data | {key: added | data[key] for key in _MODEL_KEYS if data.get(key)}
