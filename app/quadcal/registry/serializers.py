"""Converts objects to the plain data that is stored, and back.

Every stored key is spelled out here, so renaming an attribute does not change the format. A fitted method
lists its own keys in `Method.stored`.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from quadcal.calibrator import Calibrator
from quadcal.evaluation.correction import Correction
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.novelty import Novelty
from quadcal.methods.base import Method
from quadcal.pipeline.kinds import KINDS
from quadcal.registry.novelty_serializers import dump_score, load_score
from quadcal.scoring.base import ModelIdentity
from quadcal.student.deferral import Trial
from quadcal.student.network import Network
from quadcal.student.student import Student
from quadcal.task.columns import Columns
from quadcal.task.prompt import Prompt
from quadcal.task.rows import Row
from quadcal.task.task import Task

Data: TypeAlias = Mapping[str, Any]

# Every release has given feedback rows such names.
_FEEDBACK_ROW = re.compile(r"feedback (\w+)\[\d+\]")


def dump_calibrator(calibrator: Calibrator) -> dict[str, Any]:
    data = {
        "task": dump_task(calibrator.task),
        "method": _dump_method(calibrator.method),
        "shares": calibrator.shares,
        "priors": calibrator.priors,
        "error_rule": calibrator.error_rule,
        "answers": calibrator.answers,
        "name_vectors": calibrator.name_vectors,
        "instability": calibrator.instability,
    }
    if calibrator.model:
        data["model"] = _dump_identity(calibrator.model)
    if calibrator.encoder:
        data["encoder"] = _dump_identity(calibrator.encoder)
    if calibrator.entailment_model:
        data["entailment_model"] = _dump_identity(calibrator.entailment_model)
    if held_out := calibrator.held_out:
        data["held_out"] = {
            "probabilities": held_out.probabilities,
            "y": held_out.y,
            "groups": held_out.groups,
            "weights": held_out.weights,
        }
    if calibrator.novelty:
        data["novelty"] = _dump_novelty(calibrator.novelty)
    if correction := calibrator.correction:
        data["correction"] = {"scale": correction.scale, "offsets": correction.offsets}
    if student := calibrator.student:
        data["student"] = {
            "student_probabilities": student.trial.student,
            "teacher_probabilities": student.trial.teacher,
            "shares": student.trial.shares,
            "thresholds": student.trial.thresholds,
            "max_disagreement": student.max_disagreement,
            "teacher_checksum": student.teacher_checksum,
            "stand_ins": student.stand_ins,
            "novelty": student.novelty and _dump_novelty(student.novelty),
        }
    return data


def load_calibrator(data: Data, network: Network | None) -> Calibrator:
    """Read a calibrator. It has its student only if the student's `network` is given."""
    held, novelty, correction = data.get("held_out"), data.get("novelty"), data.get("correction")
    task = _load_task(data["task"])
    return Calibrator(
        task=task,
        method=KINDS[task.kind].method_class(data["method"]["name"]).from_state(data["method"]),
        model=load_identity(data.get("model")),
        encoder=load_identity(data.get("encoder")),
        shares=data["shares"],
        priors=data["priors"],
        held_out=held and HeldOut(held["probabilities"], held["y"], held["groups"], held["weights"]),
        novelty=novelty and _load_novelty(novelty),
        correction=correction and Correction(correction["scale"], correction["offsets"]),
        error_rule=data.get("error_rule", "pointwise"),
        answers=data.get("answers"),
        entailment_model=load_identity(data.get("entailment_model")),
        name_vectors=data.get("name_vectors"),
        instability=data.get("instability"),
        student=_load_student(data["student"], network) if network else None,
    )


def _load_student(data: Data, network: Network) -> Student:
    return Student(
        network,
        Trial(
            data["student_probabilities"],
            data["teacher_probabilities"],
            data["shares"],
            data.get("thresholds"),
        ),
        data["max_disagreement"],
        data["teacher_checksum"],
        data["stand_ins"],
        data["novelty"] and _load_novelty(data["novelty"]),
    )


def _dump_novelty(novelty: Novelty) -> dict[str, Any]:
    return {
        "block": novelty.block,
        "references": novelty.references,
        "threshold": novelty.threshold,
        "rows": novelty.rows,
        "score": novelty.score and dump_score(novelty.score),
    }


def _load_novelty(data: Data) -> Novelty:
    references = data["references"]
    score = load_score(data["score"]) if data.get("score") else None
    return Novelty(data["block"], references, data["threshold"], data.get("rows", len(references)), score)


def dump_task(task: Task) -> dict[str, Any]:
    prompt = task.prompt and {
        "instruction": task.prompt.instruction,
        "template": task.prompt.template,
        "separator": task.prompt.separator,
        "demonstrations": task.prompt.demonstrations,
        "chat": task.prompt.chat,
        "trim": task.prompt.trim,
        **({"slots": task.prompt.slots} if task.prompt.slots else {}),
    }
    columns = task.columns and {
        "names": task.columns.names,
        "ignored": task.columns.ignored,
        **({"positions": task.columns.positions} if task.columns.positions else {}),
    }
    return {
        "kind": task.kind,
        "labels": task.labels,
        "prompt": prompt,
        "scoring": task.scoring,
        "max_tokens": task.max_tokens,
        "exact_tokens": task.exact_tokens,
        **({"columns": columns} if columns else {}),
        **({"out_of_scope": task.out_of_scope} if task.out_of_scope else {}),
        **({"origins": task.origins} if task.origins else {}),
        **({} if task.descriptions is None else {"descriptions": task.descriptions}),
    }


def _load_task(data: Data) -> Task:
    prompt = data["prompt"] and Prompt(
        instruction=data["prompt"]["instruction"],
        template=data["prompt"]["template"],
        separator=data["prompt"]["separator"],
        demonstrations=data["prompt"]["demonstrations"],
        chat=data["prompt"]["chat"],
        trim=data["prompt"].get("trim", False),
        slots=data["prompt"].get("slots", []),
    )
    columns = data.get("columns")
    return Task(
        data["labels"],
        prompt,
        data["kind"],
        data["scoring"],
        data["max_tokens"],
        exact_tokens=data.get("exact_tokens", True),
        columns=columns
        and Columns(
            names=columns["names"], ignored=columns["ignored"], positions=columns.get("positions", [])
        ),
        descriptions=data.get("descriptions"),
        out_of_scope=tuple(data.get("out_of_scope", ())),
        origins={name: tuple(own) for name, own in data.get("origins", {}).items()},
    )


def _dump_method(method: Method) -> dict[str, Any]:
    state = method.state()
    if undeclared := set(state["learned"]) - {"classes_", "n_features_in_", *method.stored}:
        raise TypeError(f"{type(method).__name__}.stored does not list {sorted(undeclared)}.")
    return state


def _dump_identity(identity: ModelIdentity) -> dict[str, Any]:
    return {
        "name": identity.name,
        "revision": identity.revision,
        "dtype": identity.dtype,
        "chat_template": identity.chat_template,
        "rendering": identity.rendering,
        "profile": identity.profile,
        "backend": identity.backend,
        "lacks": identity.lacks,
        "probe": identity.probe,
        "tolerance": identity.tolerance,
        "own_pooling": identity.own_pooling,
        "text_prefix": identity.text_prefix,
    }


def load_identity(data: Data | None) -> ModelIdentity | None:
    """Read a model's identity. The last six keys are absent from older formats, and from most manifests."""
    if not data:
        return None
    return ModelIdentity(
        name=data["name"],
        revision=data["revision"],
        dtype=data["dtype"],
        chat_template=data["chat_template"],
        rendering=data["rendering"],
        profile=data["profile"],
        backend=data.get("backend"),
        lacks=data.get("lacks", ()),
        probe=data.get("probe"),
        tolerance=data.get("tolerance", 0),
        own_pooling=data.get("own_pooling", False),
        text_prefix=data.get("text_prefix", ""),
    )


def dump_rows(rows: Iterable[Row]) -> bytes:
    """Write rows as JSON Lines, leaving out the values that they do not have."""
    lines = []
    for row in rows:
        data = {
            "where": row.where,
            "fields": row.fields,
            "label": row.label,
            "labels": row.labels,
            "origins": row.origins or None,
            "id": row.id,
            "group": row.group,
            "log_probs": row.log_probs,
            "choices": row.choices,
            "domain_premise": row.domain_premise,
            # Feedback is selected and uploads are random, unless this says otherwise.
            "sampling": None if row.sampling == ("selected" if row.batch else "random") else row.sampling,
        }
        lines.append(json.dumps({key: value for key, value in data.items() if value is not None}) + "\n")
    return "".join(lines).encode()


def load_rows(content: bytes) -> list[Row]:
    return [_load_row(json.loads(line)) for line in content.splitlines()]


def _load_row(data: Data) -> Row:
    feedback = _FEEDBACK_ROW.fullmatch(data["where"])
    row = Row(
        where=data["where"],
        fields=data["fields"],
        label=data.get("label"),
        labels=tuple(data["labels"]) if "labels" in data else None,
        origins={name: tuple(own) for name, own in data.get("origins", {}).items()} or None,
        id=data.get("id"),
        group=data.get("group"),
        log_probs=data.get("log_probs"),
        choices=data.get("choices"),
        domain_premise=data.get("domain_premise"),
        sampling=data.get("sampling", "selected" if feedback else "random"),
    )
    return replace(row, batch=feedback[1], key=row.where) if feedback else row
