"""Defines `Task`, which holds all that is needed to turn a row into scores."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, TypeAlias

from quadcal.errors import InvalidInput
from quadcal.task.columns import Columns
from quadcal.task.features import TOKENS, Feature
from quadcal.task.focus import Focus
from quadcal.task.labels import Labels
from quadcal.task.precomputed import ScoreRules
from quadcal.task.prompt import Prompt, Scoring
from quadcal.task.rows import Batch, Row, read_rows

TASK_ID_PATTERN = r"^[a-z0-9][a-z0-9._-]{0,63}$"

# This is the registry of kinds. Each name is a module in `pipeline/kinds`.
Kind: TypeAlias = Literal["classification", "multilabel", "choice", "generation"]

DEFAULT_MAX_TOKENS = 16


# These map a name to the IDs of a label. It has several if it merges others.
LabelIds: TypeAlias = Mapping[str, tuple[str, ...]]

# No label has this name. It holds the IDs of the labels that were dropped.
DROPPED = ""


@dataclass(frozen=True)
class LabelHistory:
    """Records where a version's labels came from. `task/label_ids.py` keeps it up to date."""

    ids: LabelIds = field(default_factory=dict)  # Any other label's ID is its name.
    former: LabelIds = field(default_factory=dict)  # These are the names that labels had before a rename.
    borrowed: tuple[str, ...] = ()  # A rename gave these labels a name that had stood for another.
    # All versions that descend from one fit are a family, and share their IDs on any server.
    family: str = ""
    aliases: LabelIds = field(default_factory=dict)  # Imports had these IDs, as `<family>:<ID>`.
    # The versions that a new fit replaced had these. An import may use them, but they say nothing elsewhere.
    inherited: LabelIds = field(default_factory=dict)


@dataclass(frozen=True)
class Task:
    labels: Labels  # It is empty if the kind has no fixed labels.
    prompt: Prompt | None  # It is None if rows have no text, but precomputed scores or features.
    kind: Kind = "classification"
    scoring: Scoring = "sum"
    max_tokens: int = DEFAULT_MAX_TOKENS  # This limits the answers of a generation task.
    score_rules: ScoreRules = "bounded"
    columns: Columns | None = None  # It is set if a file's columns were not named after their fields.
    out_of_scope: tuple[str, ...] = ()  # An example with one of these labels belongs to none of `labels`.
    history: LabelHistory = field(default_factory=LabelHistory)
    # These say what the labels mean. It is None unless the fit gave some, or had unlabelled texts for auto.
    descriptions: Mapping[str, str] | None = None
    focus: Focus | None = None  # Without one, each model reads as much of a long text's start as it can.

    features: tuple[Feature, ...] = ()

    @cached_property
    def text_fields(self) -> list[str]:
        return self.prompt.fields if self.prompt else []

    @cached_property
    def fields(self) -> list[str]:
        """Return the keys that are read from a row: its texts, and then its numbers and categories."""
        return [*self.text_fields, *self.feature_fields]

    @property
    def feature_fields(self) -> list[str]:
        return [own.name for own in self.features if own.name != TOKENS]

    @property
    def working_focus(self) -> Focus | None:
        """Return the focus, if it has the anchors by which to choose sentences."""
        return self.focus if self.focus and self.focus.anchors else None

    @property
    def example_labels(self) -> list[str]:
        """Return every label that an example may have."""
        return [*self.labels, *self.out_of_scope]

    @cached_property
    def label_ids(self) -> LabelIds:
        """Return the lasting IDs of every label that an example may have, after those of `DROPPED`."""
        ids = self.history.ids
        return {DROPPED: ids.get(DROPPED, ())} | {own: ids.get(own, (own,)) for own in self.example_labels}

    @cached_property
    def label_with_id(self) -> dict[str, str]:
        return {own: name for name, ids in self.label_ids.items() for own in ids}

    def naming(self, batch: Batch, rows: Iterable[Row]) -> Batch:
        """Return the batch with the IDs of the labels that its rows name. A multilabel row speaks of all."""
        names = {name for row in rows for name in row.names} if self.labels else set()
        tags = self.labels if self.kind == "multilabel" else ()
        return replace(
            batch,
            labels={name: self.label_ids[name] for name in sorted(names)},
            scope=tuple(own for name in tags for own in self.label_ids[name]),
            out_of_scope=tuple(name for name in self.out_of_scope if name in names),
        )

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
        borrowed = self.history.borrowed
        keyed = {words[0] if name in borrowed else name: words for name, words in self.labels.items()}
        return keyed if len(keyed) == len(self.labels) else self.labels

    @property
    def demonstrations(self) -> list[Row]:
        return read_rows(self.prompt.demonstrations if self.prompt else [], self.fields, "demonstrations")

    @property
    def has_scores(self) -> bool:
        """Return whether a model scores the labels, here or elsewhere. With features alone, none does."""
        return bool(self.prompt or not self.features)

    @property
    def textless_input(self) -> str:
        return "features" if self.fields else "log_probs"

    @property
    def text_prompt(self) -> Prompt:
        """Return the prompt, or raise if the task was fitted on precomputed scores and has none."""
        if self.prompt is None:
            detail = (
                f"This task was fitted on {self.textless_input} and has no prompt, so it cannot read text."
            )
            raise InvalidInput("scores_required", detail, hint=f"Give every input {self.textless_input}.")
        return self.prompt
