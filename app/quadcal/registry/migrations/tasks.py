"""Migrates a version's task."""

from typing import Any

from quadcal.task.rows import fold


def task_to_6(task: dict[str, Any]) -> dict[str, Any]:
    """Spell out the keys that were optional, and what was worked out from the labels' `origins`."""
    task = {"columns": None, "out_of_scope": (), "origins": {}, "descriptions": None, "focus": None} | task
    task["features"] = []
    task["prompt"] = task["prompt"] and {"slots": [], "clean": False} | task["prompt"]
    task["columns"] = task["columns"] and {"positions": []} | task["columns"]
    task["score_rules"] = "exact" if task["exact_tokens"] else "lowest"
    labels, ids = task["labels"], task["origins"]
    meanings = {fold(word) for own in (*labels.values(), *ids.values()) for word in own}
    borrowed = [
        name
        for name, words in labels.items()
        if name not in (*words, *ids.get(name, (name,))) and fold(name) in meanings
    ]
    former = {own: [own] for name, held in ids.items() for own in held if name and own != name}
    return task | {"history": {"ids": ids, "former": former, "borrowed": borrowed}}
