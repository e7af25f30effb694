"""Defines `Task`, which holds all that is needed to turn a row into scores."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

from quadcal.errors import InvalidInput
from quadcal.task.columns import Columns
from quadcal.task.labels import Labels
from quadcal.task.precomputed import ScoreRules
from quadcal.task.prompt import Prompt, Scoring
from quadcal.task.rows import Row, fold, read_rows

TASK_ID_PATTERN = r"^[a-z0-9][a-z0-9._-]{0,63}$"

# This is the registry of kinds. Each name is a module in `pipeline/kinds`.
Kind: TypeAlias = Literal["classification", "multilabel", "choice", "generation"]

DEFAULT_MAX_TOKENS = 16


@dataclass(frozen=True)
class Task:
    labels: Labels  # It is empty if the kind has no fixed labels.
    prompt: Prompt | None  # It is None when the scores are precomputed.
    kind: Kind = "classification"
    scoring: Scoring = "sum"
    max_tokens: int = DEFAULT_MAX_TOKENS  # This limits the answers of a generation task.
    score_rules: ScoreRules = "bounded"
    columns: Columns | None = None  # It is set if a file's columns were not named after their fields.
    out_of_scope: tuple[str, ...] = ()  # An example with one of these labels belongs to none of `labels`.
    # A label that a refit renamed or merged keeps the identities of those that it came from. Any other
    # label's identity is its name.
    origins: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # These say what the labels mean. It is None unless the fit gave some, or had unlabelled texts for auto.
    descriptions: Mapping[str, str] | None = None

    @cached_property
    def fields(self) -> list[str]:
        return self.prompt.fields if self.prompt else []

    @property
    def example_labels(self) -> list[str]:
        """Return every label that an example may have."""
        return [*self.labels, *self.out_of_scope]

    @cached_property
    def label_bytes(self) -> list[int]:
        """Return the size of each label's name in JSON, largest first."""
        return sorted(
            (len(json.dumps(name, ensure_ascii=False).encode()) for name in self.labels), reverse=True
        )

    @cached_property
    def labels_by_key(self) -> Labels:
        """Return the labels under the names by which keys of `log_probs` match them.

        A key keeps its meaning through a rename. So if a label has taken a name that stood for another label,
        as in a swap, only its words match it.
        """
        if not self.origins:
            return self.labels
        meanings = {fold(word) for own in (*self.labels.values(), *self.origins.values()) for word in own}

        def key(name: str, words: list[str]) -> str:
            is_borrowed = name not in (*words, *self.origins.get(name, (name,))) and fold(name) in meanings
            return words[0] if is_borrowed else name

        keyed = {key(name, words): words for name, words in self.labels.items()}
        return keyed if len(keyed) == len(self.labels) else self.labels

    @property
    def demonstrations(self) -> list[Row]:
        return read_rows(self.prompt.demonstrations if self.prompt else [], self.fields, "demonstrations")

    @property
    def text_prompt(self) -> Prompt:
        """Return the prompt, or raise if the task was fitted on precomputed scores and has none."""
        if self.prompt is None:
            detail = "This task was fitted on log_probs and has no prompt, so it cannot read text."
            raise InvalidInput("scores_required", detail + " Give every input log_probs.")
        return self.prompt
