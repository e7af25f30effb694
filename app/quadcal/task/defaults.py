"""Writes the default prompt, for a request that gives no template."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from quadcal.cleaning import clean
from quadcal.errors import InvalidInput, listed, quoted
from quadcal.task.column_names import names_restatement
from quadcal.task.copies import distinct_labelled
from quadcal.task.free_text import MAX_COLUMNS, SAMPLED_ROWS, Profile, text_columns
from quadcal.task.hindsight import doubt_error, followers, outcomes
from quadcal.task.labels import FEW_LABELS, Labels
from quadcal.task.prompt import Scoring
from quadcal.task.rows import Row, field_names
from quadcal.task.slots import can_be_slot, is_identifier

# A longer list costs more context than it helps.
_MAX_LISTED_LABELS = 30
_SHOTS = 8
# This total is about 400 tokens of English, which leaves room for the input even in GPT-2.
_DEMONSTRATION_BYTES = 1600


def default_fields(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return `text` if any row has that field, and otherwise the fields that the model should see.

    Rows whose keys are all identifiers were written for this API, so every key counts that does not
    restate the label or follow from it. Other rows come from an export, and only their free text does.
    """
    names = field_names(rows)
    if "text" in names or not rows:
        return ["text"]
    ended = outcomes(rows[:SAMPLED_ROWS], names[:MAX_COLUMNS])
    names = [name for name in names if name not in ended]
    if all(map(is_identifier, names)):
        profiles = [Profile(rows[:SAMPLED_ROWS], name) for name in names[:MAX_COLUMNS]]
        unused = {own.name for own in profiles if own.restates("label")}
        # A small set may repeat one text for each label, which is no reason to refuse it.
        fields = [name for name in names if name not in unused] or [
            name for name in names if not names_restatement(name, "label")
        ]
    else:
        fields = text_columns(rows[:SAMPLED_ROWS], list(filter(can_be_slot, names[:MAX_COLUMNS])), "label")
    if not fields:
        detail = f"No row has text; they have {listed(map(quoted, names)) or 'no fields'}."
        hint = "Name a file's column with text_column, check that its first line is a header, or give"
        raise InvalidInput(
            "missing_field", detail, hint=f"{hint} prompt.template.", params={"option": "text_column"}
        )
    later, doubtful = followers(rows[:SAMPLED_ROWS], fields[:MAX_COLUMNS], "label", list(rows[0]))
    fields = [name for name in fields if name not in later]
    if doubtful:
        raise doubt_error(doubtful, fields, "prompt.slots")
    return fields


def default_template(fields: Sequence[str], answer_heading: str, scoring: Scoring) -> str:
    lines = [f"{name.replace('_', ' ').capitalize()}: {{{name}}}" for name in fields]
    answer = answer_heading + ": {label}"
    return "\n".join([answer, *lines] if scoring == "channel" else [*lines, answer])


def default_instruction(labels: Labels) -> str:
    if not 0 < len(labels) <= _MAX_LISTED_LABELS:
        return ""
    # Sorted, so that the order in which labels are declared does not move the scores.
    names = ", ".join(sorted(words[0] for words in labels.values()))
    return f"Classify each text into one of these categories: {names}.\n\n"


def default_demonstrations(rows: Sequence[Row], labels: Labels, cleaned: bool) -> list[Row]:
    """Pick the first short rows of each label: about eight in all, and at most a tenth of a label's rows."""
    if len(labels) > FEW_LABELS:
        return []
    strata = len(labels) or 1
    per_stratum = max(_SHOTS // strata, 1)
    distinct = distinct_labelled(rows)
    counts = Counter(row.label if labels else None for row in distinct)
    quota = {stratum: min(per_stratum, count // 10) for stratum, count in counts.items()}
    drawn = []
    for row in distinct:
        stratum = row.label if labels else None
        size = len("".join(map(clean if cleaned else str, row.fields.values())).strip().encode())
        if quota[stratum] and 0 < size <= _DEMONSTRATION_BYTES / (per_stratum * strata):
            quota[stratum] -= 1
            drawn.append(row)
    return drawn
