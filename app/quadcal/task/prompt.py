"""Turns an input into the context that the model reads and the continuation that is scored."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from quadcal.cleaning import clean
from quadcal.errors import InvalidInput, listed, quoted
from quadcal.task.omitted import omitted_if
from quadcal.task.rows import is_reserved
from quadcal.task.slots import fill, find_slots, slots

# This is part of a model's identity. Raise it when a change gives a stored prompt other tokens or features.
RENDERING_VERSION = 1

Scoring: TypeAlias = Literal["sum", "mean", "first_token", "channel"]
Fields: TypeAlias = Mapping[str, str]
Message: TypeAlias = dict[str, str]

_LINE_ENDING = re.compile("\r\n?|[\x85\u2028\u2029]")


def as_text(context: str | list[Message]) -> str:
    """Format a context for people to read."""
    return (
        context if isinstance(context, str) else "\n".join("[{role}]\n{content}".format(**m) for m in context)
    )


def check_template(template: str, scoring: Scoring, declared: Sequence[str] = ()) -> None:
    before, _, after = template.partition("{label}")
    first, last = slots(before, declared), slots(after, declared)
    if (count := template.count("{label}")) != 1:
        problem = f"must hold {{label}} once, but holds it {count} times"
    elif reserved := [name for name in first + last if is_reserved(name)]:
        problem = f"uses the reserved name {listed(map(quoted, reserved))} as a field"
    elif scoring == "channel" and (first or not last):
        problem = "must have {label} first and the fields after it for channel scoring"
    elif scoring != "channel" and not first:
        problem = "must have a field such as {text} before {label}, unless scoring is channel"
    else:
        return
    raise InvalidInput("invalid_template", f"prompt.template {problem}: {quoted(template)}.")


class Prompt(BaseModel):
    """Holds a complete prompt, with every default filled in."""

    model_config = ConfigDict(frozen=True)

    instruction: str = ""
    template: str
    separator: str = "\n\n"
    demonstrations: list[dict[str, str]] = []
    chat: bool = False
    trim: bool = Field(default=False, description="Whether texts are normalised before they are scored.")
    clean: bool = Field(default=False, description="Whether markup and quoted replies are left out of texts.")
    slots: list[str] = omitted_if(
        [], "The template's fields. It is present only if one of their names is not an identifier."
    )

    def __hash__(self) -> int:
        return hash(
            (self.instruction, self.template, *(tuple(sorted(row.items())) for row in self.demonstrations))
        )

    @property
    def fields(self) -> list[str]:
        """Return the fields that an input must have."""
        before, _, after = self.template.partition("{label}")
        return slots(before, self.slots) or slots(after, self.slots)

    @property
    def template_fields(self) -> list[str]:
        """Return the fields that a demonstration must have, which include any that follow the label."""
        return slots(self.template, self.slots)

    @property
    def is_channel(self) -> bool:
        return not slots(self.template.partition("{label}")[0], self.slots)

    @property
    def repeats(self) -> int:
        """Return the most times that any one field appears in the template."""
        return max(Counter(slot[1] for slot in find_slots(self.template, self.slots)).values())

    @property
    def size(self) -> int:
        """Return a lower bound on the characters that come before an input, without rendering them."""
        characters = sum(len(text) for row in self.demonstrations for text in row.values())
        frames = (len(self.demonstrations) + 1) * len(self.template + self.separator)
        return len(self.instruction) + frames + characters * self.repeats

    @property
    def cue(self) -> str:
        """Return the literal text between the last field and the label, such as `Sentiment:`."""
        head = self._halves()[0]
        end = max((slot.end() for slot in find_slots(head, self.slots)), default=0)
        return head[end:].lstrip("\n")

    def normalised(self, fields: Fields) -> dict[str, str]:
        """Return the fields as the models read them."""
        return self.trimmed({name: clean(text) for name, text in fields.items()} if self.clean else fields)

    def trimmed(self, fields: Fields) -> dict[str, str]:
        """With `trim`, remove the white space around each text, end lines in LF, and compose accents."""
        if not self.trim:
            return dict(fields)
        return {
            name: unicodedata.normalize("NFC", _LINE_ENDING.sub("\n", text)).strip()
            for name, text in fields.items()
        }

    def showing(self, labels: Mapping[str, Sequence[str]]) -> Self:
        """Return a copy whose demonstrations are normalised, and show the first word of their label."""
        rows = [
            self.normalised(row) | {"label": labels.get(row["label"], [row["label"]])[0]}
            for row in self.demonstrations
        ]
        return self.model_copy(update={"demonstrations": rows})

    def context(self, fields: Fields, word: str = "") -> str | list[Message]:
        """Return all that the model reads before the scored part. Only a channel prompt includes `word`."""
        head, tail = self._halves()
        question = self._fill(head, {**fields, "label": word})
        if not self.chat:
            prefix = "".join(map(self.demonstration, self.demonstrations))
            return self.instruction + prefix + question
        messages = [{"role": "system", "content": self.instruction}] if self.instruction else []
        for row in self.demonstrations:
            messages.append({"role": "user", "content": self._fill(head, row)})
            messages.append({"role": "assistant", "content": self._fill(tail.lstrip(), row)})
        return [*messages, {"role": "user", "content": question}]

    def demonstration(self, row: Fields) -> str:
        return self._fill(self.template, row) + self.separator

    def continuation(self, fields: Fields, word: str) -> str:
        """Return the scored part: the label's word or, in a channel prompt, all that follows it."""
        tail = self._halves()[1]
        if not self.is_channel:
            tail = tail[: tail.index("{label}")] + "{label}"
        return self._fill(tail.lstrip() if self.chat else tail, {**fields, "label": word})

    def _fill(self, template: str, values: Fields) -> str:
        return fill(template, values, self.slots)

    def _halves(self) -> tuple[str, str]:
        before, label, after = self.template.partition("{label}")
        if self.is_channel:
            return before + label, after
        # Tokenizers attach a space to the word that follows it, so it is scored with the label.
        head = before.removesuffix(" ")
        return head, self.template[len(head) :]
