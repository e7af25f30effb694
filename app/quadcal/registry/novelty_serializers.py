"""Converts a novelty score to the plain data that is stored, and back."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from quadcal.evaluation.novelty import Landscape, NoveltyScore, Scope, Space

# These are the stored keys of each class's fields, in order.
_SPACE = ("centre", "scale", "directions", "damping", "lift")
_LANDSCAPE = ("means", "examples", "duals", "marked", "pool", "pool_novelty")
_SCOPE = ("slope", "offset", "scores", "probabilities", "groups")


def dump_score(score: NoveltyScore) -> dict[str, Any]:
    space, *vectors = (getattr(score.landscape, each.name) for each in fields(Landscape))
    return {
        **dict(zip(_SPACE, vars(space).values(), strict=True)),
        **dict(zip(_LANDSCAPE, vectors, strict=True)),
        "weights": score.weights,
        "usual": score.usual,
        "scope": score.scope and dict(zip(_SCOPE, vars(score.scope).values(), strict=True)),
    }


def load_score(data: Mapping[str, Any]) -> NoveltyScore:
    landscape = Landscape(Space(*(data[key] for key in _SPACE)), *(data[key] for key in _LANDSCAPE))
    scope = data["scope"] and Scope(*(data["scope"][key] for key in _SCOPE))
    return NoveltyScore(landscape, data["weights"], data["usual"], scope)
