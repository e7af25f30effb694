"""Finds the columns that were written after the label was known, which a new input will not have.

A model that reads an agent's closing note scores perfectly on the examples, and fails on open tickets.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from quadcal.errors import InvalidInput, listed, quoted
from quadcal.task.column_names import names_companion, names_text, words_of
from quadcal.task.free_text import Profile
from quadcal.task.rows import fold, label_text

_STAFF = "agent|staff|support|technician|admin|analyst|annotator|labell?er|reviewer|moderator|rater|judge"
_REMARK = "notes?|comments?|remarks?"
_OUTCOME = re.compile(
    rf"(?:.* )?(?:resolution|root cause|workaround|actions? taken|rationale|justification)(?: .*)?"
    rf"|(?:.* )?(?:close|closing|closure|work|internal|private|triage|wrap ?up|solution|fix|label|{_STAFF})"
    rf" ?(?:{_REMARK}|summary|reason|reasoning|explanation|log|details|description)"
    rf"|(?:.* )?(?:{_STAFF}|company|team|owner|our) (?:\w+ )?(?:answer|reply|response)"
    r"|outcome|disposition|lösung|résolution|resolución|resolução|risoluzione|oplossing|решение|対応内容|解决方案"
)
# One of these is an input if it is what the label judges, and otherwise it follows from the label.
_REPLY = re.compile(
    r"(?:\w+ )?(?:answer|reply|response|completion|solution)(?: text| body)?|output"
    r"|antwort|réponse|respuesta|resposta|risposta|antwoord|ответ|回答|回复|답변"
)
_ASIDE = re.compile(rf"(?:\w+ )?(?:{_REMARK}|explanation|reasoning|reason)")
_REQUEST = re.compile(
    r"(?:\w+ )?(?:question|prompt|query|instruction|input|problem|context|passage)(?: text)?"
)
_VERDICT = re.compile(
    r"[-+\d.,]+|yes|no|y|n|true|false|pass(?:ed)?|fail(?:ed)?|good|bad|ok|right|wrong|partial|tie|unsure"
    r"|accept(?:ed)?|reject(?:ed)?|(?:not |non ?|partially |partly |un|in|ir)?(?:correct|accurate|relevant"
    r"|safe|helpful|harmful|faithful|grounded|supported|valid|factual|toxic|consistent|acceptable|hallucinat\w+)"
)


def are_verdicts(rows: Sequence[Mapping[str, Any]], label_column: str) -> bool:
    """Return whether the labels are grades such as `correct` or `1`, and not topics."""
    labels = {
        fold(words_of(own)) for row in rows if isinstance(own := label_text(row.get(label_column)), str)
    }
    return bool(labels) and all(map(_VERDICT.fullmatch, labels))


def outcomes(rows: Sequence[Mapping[str, Any]], names: Sequence[str]) -> list[str]:
    """Return the columns whose names say that they tell how a case ended, unless there is no other."""
    named = [name for name in names if _OUTCOME.fullmatch(words_of(name))]
    # A screen's resolution is a measurement.
    return [name for name in named if not Profile(rows, name).holds_codes] if named != list(names) else []


def followers(
    rows: Sequence[Mapping[str, Any]], texts: Sequence[str], label_column: str, order: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the text columns that follow from the label, and those of which that cannot be told.

    `order` lists the columns as the file has them, since people add a column after those that came first.
    """
    worded = [name for name in texts if Profile(rows, name).is_worded(2)]
    replies = [name for name in worded if _REPLY.fullmatch(words_of(name))]
    asides = [name for name in worded if _ASIDE.fullmatch(words_of(name))]
    others = [name for name in texts if name not in replies + asides]
    # Beside a mere subject, a column of notes or comments is the text itself.
    asides = asides if any(not names_companion(name) for name in others) else []
    if not others:
        return [], []
    earlier = set(order[: order.index(label_column)] if label_column in order else ())
    after = [name for name in worded if name not in earlier] if earlier.intersection(others) else []
    graded = are_verdicts(rows, label_column)
    judged = replies if graded and any(_REQUEST.fullmatch(words_of(name)) for name in others) else []
    later = [name for name in after if name in asides or (name in replies and not graded)]
    doubtful = [
        name for name in replies + asides if name not in later and (name in after or name not in judged)
    ]
    if any(names_text(name) for name in others if name in earlier):
        doubtful += [
            name for name in after if name in others and not names_text(name) and not names_companion(name)
        ]
    return later, doubtful


def doubt_error(doubtful: Sequence[str], texts: Sequence[str], option: str) -> InvalidInput:
    """Return the error that asks whether some columns are inputs. `option` is what names the inputs."""
    sure = [name for name in texts if name not in doubtful]
    detail = (
        f"{listed(map(quoted, doubtful))} may have been written after the label was known, which would make "
        "the report too good."
    )
    hint = (
        f"With {option}, name only {listed(map(quoted, sure))} to leave that out, or "
        f"name {listed(map(quoted, texts))} if new inputs will have them all."
    )
    params = {"option": "text_column", "doubtful": list(doubtful), "candidates": list(texts)}
    return InvalidInput("missing_field", detail, hint=hint, params=params)
