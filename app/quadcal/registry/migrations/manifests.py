"""Migrates a version's manifest."""

from collections.abc import Mapping
from typing import Any


def migrate_manifest(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Return a manifest with the lineage that format 1 lacked: each of its versions became active."""
    return {"lineage": {"after_choices": 0, "same_as": None, "job": None}, **manifest}
