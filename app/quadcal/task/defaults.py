"""The prompt that the service writes when it is given no template."""

from collections.abc import Sequence

from quadcal.errors import InvalidInput, listed, quoted
from quadcal.task.labels import Labels
from quadcal.task.prompt import Scoring, slots
from quadcal.task.rows import RawRow, field_names
from quadcal.task.task import Kind

# A longer list costs more context than it helps.
_MAX_LISTED_LABELS = 30


def default_fields(rows: Sequence[RawRow]) -> list[str]:
    """`text` where rows have it, and otherwise all of their fields."""
    names = field_names(rows)
    if "text" in names or not rows:
        return ["text"]
    if not names or any(slots(f"{{{name}}}") != [name] for name in names):
        detail = (
            f"No row has text; they have {listed(map(quoted, names)) or 'no fields'}. Name a file's column with "
            "text_column, check that its first line is a header, or give prompt.template."
        )
        raise InvalidInput("missing_field", detail)
    return names


def default_template(fields: Sequence[str], kind: Kind, scoring: Scoring) -> str:
    lines = [f"{name.replace('_', ' ').capitalize()}: {{{name}}}" for name in fields]
    answer = "Category: {label}" if kind == "classification" else "Answer: {label}"
    return "\n".join([answer, *lines] if scoring == "channel" else [*lines, answer])


def default_instruction(labels: Labels) -> str:
    if not 0 < len(labels) <= _MAX_LISTED_LABELS:
        return ""
    # Sorted, so that the order in which labels are declared does not move the scores.
    names = ", ".join(sorted(words[0] for words in labels.values()))
    return f"Classify each text into one of these categories: {names}.\n\n"
