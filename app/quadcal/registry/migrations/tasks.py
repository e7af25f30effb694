"""Migrates a version's task."""

from typing import Any


def task_to_6(task: dict[str, Any]) -> dict[str, Any]:
    task = {"columns": None, "out_of_scope": (), "origins": {}, "descriptions": None} | task
    task["prompt"] = task["prompt"] and {"slots": []} | task["prompt"]
    task["columns"] = task["columns"] and {"positions": []} | task["columns"]
    task["score_rules"] = "exact" if task["exact_tokens"] else "lowest"
    return task
