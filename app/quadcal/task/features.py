"""Turns a row's numbers and categories into features, which need no model."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from quadcal.arrays import Bools, Floats
from quadcal.errors import InvalidInput, listed, quoted
from quadcal.task.numbers import has_decimal_commas, read_number
from quadcal.task.precomputed import real_scores
from quadcal.task.rows import Row, fold

MAX_FEATURES, MAX_CATEGORIES, MAX_CATEGORY_CHARS = 100, 30, 100
TOKENS = "log_probs"

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-", "?"}
# A column is numeric if this share of its values are numbers. The others count as missing.
_NUMERIC_SHARE = 0.8
# A number that has at most this many values, as a rating does, is a category too.
_FEW_VALUES = 11
_FAR = 3
_LEAST_PROBABILITY = 1e-6


class Feature(BaseModel):
    """Says how one column is read."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    name: str
    read_as: Literal["number", "category", "tokens"]
    categories: list[str] = Field(default=[], description="The values, or tokens, that it tells apart.")
    steps: list[float] = Field(default=[], description="A number counts by its place among these.")
    decimal_comma: bool = False
    n_missing: int = Field(default=0, description="The examples that have no value, or no number.")
    n_other: int = Field(default=0, description="The examples whose value is none of the categories.")

    def encode(self, rows: Sequence[Row]) -> tuple[Floats, Floats]:
        """Return the rows' numbers from 0 to 1, and indicators of each category and of no value."""
        if self.read_as == "tokens":
            each = [_token_shares(row) for row in rows]
            shares = np.array([[own.get(token, 0.0) for token in self.categories] for own in each])
            logs = np.log(np.maximum(shares, _LEAST_PROBABILITY)) / -math.log(_LEAST_PROBABILITY)
            return 1 + logs, np.column_stack([shares, 1 - shares.sum(axis=1)])
        cells = [row.fields.get(self.name, "") for row in rows]
        places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
        order, values = list(map(places.__getitem__, cells)), [self.value(cell) for cell in places]
        names = [None if own is None else _category(own) for own in values]
        indicators = np.array([[own == name for name in (*self.categories, None)] for own in names])
        if self.read_as == "category":
            return np.empty((len(rows), 0)), indicators[order]
        known = np.array([np.nan if own is None else own for own in values], float)
        numbers = np.interp(known, self.steps, np.linspace(0, 1, len(self.steps)))
        return np.nan_to_num(numbers, nan=0.5)[order, None], indicators[order]

    def unfamiliar(self, rows: Sequence[Row]) -> Bools:
        """Return a mask of the rows whose value is of a kind that no example had."""
        if self.read_as == "tokens":
            return np.array([_token_shares(row).keys().isdisjoint(self.categories) for row in rows])

        @cache
        def is_new(cell: str) -> bool:
            if (value := self.value(cell)) is None:
                return not self.n_missing
            if isinstance(value, str):
                return not (self.n_other or value in self.categories)
            # A rating has no values beyond its scale, but an amount may be well above any example's.
            reach = _FAR * (self.steps[-1] - self.steps[0]) * bool(self.n_other)
            return not self.steps[0] - reach <= value <= self.steps[-1] + reach

        return np.array([is_new(row.fields.get(self.name, "")) for row in rows])

    def value(self, cell: str) -> float | str | None:
        return read_number(cell, self.decimal_comma) if self.read_as == "number" else _plain(cell)


def learn_features(names: Sequence[str], rows: Sequence[Row]) -> tuple[Feature, ...]:
    """Decide from the examples how each column is read."""
    return tuple(_tokens(rows) if name == TOKENS else _column(name, rows) for name in names)


def are_numbers(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if _plain(cell) is not None]
    return sum(read_number(cell) is not None for cell in filled) >= _NUMERIC_SHARE * len(filled) > 0


def with_all_keys(
    rows: Sequence[Mapping[str, Any]], names: Sequence[str], where: str
) -> list[dict[str, Any]]:
    """Give each row a null for the columns that it lacks. If no row has any, their names must be wrong."""
    if rows and not any(name in row for row in rows for name in names):
        found = listed(quoted(key) for key in rows[0] if key != "_line") or "no keys"
        detail = f"No row of {where} has any of the features {listed(map(quoted, names))}."
        raise InvalidInput(
            "missing_field", f"{detail} The first has {found}.", hint="Give null for no value."
        )
    nulls = dict.fromkeys(names)
    return [{**nulls, **row} for row in rows]


def with_plain_numbers(row: Mapping[str, Any], features: Sequence[Feature]) -> Mapping[str, Any]:
    """Spell a JSON number with a comma where its column has those, so that 12.345 is not 12,345."""
    floats = (own.name for own in features if own.decimal_comma and isinstance(row.get(own.name), float))
    spelled = {name: repr(float(row[name])).replace(".", ",") for name in floats}
    return {**row, **spelled} if spelled else row


def _column(name: str, rows: Sequence[Row]) -> Feature:
    cells = Counter(row.fields.get(name, "") for row in rows)
    is_number = are_numbers([row.fields.get(name, "") for row in rows[:1000]])
    bare = Feature(
        name=name,
        read_as="number" if is_number else "category",
        decimal_comma=is_number and has_decimal_commas(cells),
    )
    counts = Counter[Any]()
    for cell, count in cells.items():
        counts[bare.value(cell)] += count
    missing, steps = counts.pop(None, 0), sorted(counts) if is_number else []
    # A value that occurs once says nothing about other rows, and may be someone's name.
    common = sorted((own for own in counts if counts[own] > 1), key=lambda own: (-counts[own], own))
    if len(steps) > _FEW_VALUES:
        steps, common = np.unique(np.quantile(list(counts.elements()), np.linspace(0, 1, 11))).tolist(), []
    categories = list(map(_category, sorted(common[:MAX_CATEGORIES])))
    others = counts.total() - sum(counts[own] for own in common[:MAX_CATEGORIES])
    found = {"categories": categories, "steps": steps, "n_missing": missing, "n_other": others}
    return bare.model_copy(update=found)


def _tokens(rows: Sequence[Row]) -> Feature:
    totals = Counter[str]()
    for row in rows:
        totals.update(_token_shares(row))
    tokens = sorted(sorted(totals, key=lambda own: (-totals[own], own))[:MAX_CATEGORIES])
    missing = sum(not row.log_probs for row in rows)
    return Feature(name=TOKENS, read_as="tokens", categories=tokens, n_missing=missing)


def _token_shares(row: Row) -> dict[str, float]:
    """Return the share of each token among those that the row lists."""
    scores = real_scores(row) if row.log_probs else {}
    total, shares = np.logaddexp.reduce(list(scores.values())), dict[str, float]()
    for token, score in scores.items():
        key = fold(token)[:MAX_CATEGORY_CHARS]
        shares[key] = shares.get(key, 0) + math.exp(score - total)
    return shares


def _plain(cell: str) -> str | None:
    plain = fold(cell[: 10 * MAX_CATEGORY_CHARS]).strip(".*\"' ")[:MAX_CATEGORY_CHARS]
    return None if plain in _MISSING else plain


def _category(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value + 0.0:.12g}"
