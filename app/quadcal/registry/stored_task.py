"""Converts a task and its rows to the plain data that is stored, and back."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from quadcal.task.columns import Columns
from quadcal.task.prompt import Prompt
from quadcal.task.rows import Row
from quadcal.task.task import Task

Data: TypeAlias = Mapping[str, Any]

_TASK = "kind", "labels", "scoring", "max_tokens", "score_rules", "out_of_scope", "origins", "descriptions"
_PROMPT = "instruction", "template", "separator", "demonstrations", "chat", "trim", "slots"
_COLUMNS = "names", "ignored", "positions"

# This is the stored name of a row of feedback.
_FEEDBACK_ROW = re.compile(r"feedback (\w+)\[\d+\]")


def dump_task(task: Task) -> dict[str, Any]:
    return {key: getattr(task, key) for key in _TASK} | {
        "prompt": task.prompt and {key: getattr(task.prompt, key) for key in _PROMPT},
        "columns": task.columns and {key: getattr(task.columns, key) for key in _COLUMNS},
    }


def load_task(data: Data) -> Task:
    # The file keeps tuples as lists.
    origins = {name: tuple(own) for name, own in data["origins"].items()}
    data = {**data, "out_of_scope": tuple(data["out_of_scope"]), "origins": origins}
    return Task(
        prompt=data["prompt"] and Prompt(**data["prompt"]),
        columns=data["columns"] and Columns(**data["columns"]),
        **{key: data[key] for key in _TASK},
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
