"""The prompt, and how an input becomes a context and the continuation that is scored."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict

from quadcal.errors import InvalidInput, listed, quoted
from quadcal.task.rows import is_reserved

# Part of a model's identity. Raise it with any change that gives a stored prompt other tokens or features.
RENDERING_VERSION = 1

Scoring: TypeAlias = Literal["sum", "mean", "first_token", "channel"]
Fields: TypeAlias = Mapping[str, str]
Message: TypeAlias = dict[str, str]

_SLOT = re.compile(r"\{([^\W\d]\w*)\}")


def fill(template: str, values: Fields) -> str:
    """One literal pass: what is filled in is never read again, and other braces are plain text."""
    return _SLOT.sub(lambda slot: values[slot[1]], template)


def as_text(context: str | list[Message]) -> str:
    """For people to read."""
    return (
        context if isinstance(context, str) else "\n".join("[{role}]\n{content}".format(**m) for m in context)
    )


def slots(template: str) -> list[str]:
    return [name for name in dict.fromkeys(_SLOT.findall(template)) if name != "label"]


def check_template(template: str, scoring: Scoring) -> None:
    before, _, after = template.partition("{label}")
    if (count := template.count("{label}")) != 1:
        problem = f"must hold {{label}} once, but holds it {count} times"
    elif reserved := [name for name in slots(template) if is_reserved(name)]:
        problem = f"uses the reserved name {listed(map(quoted, reserved))} as a field"
    elif scoring == "channel" and (slots(before) or not slots(after)):
        problem = "must have {label} first and the fields after it for channel scoring"
    elif scoring != "channel" and not slots(before):
        problem = "must have a field such as {text} before {label}, unless scoring is channel"
    else:
        return
    raise InvalidInput("invalid_template", f"prompt.template {problem}: {quoted(template)}.")


class Prompt(BaseModel):
    """A prompt with nothing left to choose."""

    model_config = ConfigDict(frozen=True)

    instruction: str = ""
    template: str
    separator: str = "\n\n"
    demonstrations: list[dict[str, str]] = []
    chat: bool = False

    def __hash__(self) -> int:
        return hash(
            (self.instruction, self.template, *(tuple(sorted(row.items())) for row in self.demonstrations))
        )

    @property
    def fields(self) -> list[str]:
        """The fields an input needs."""
        before, _, after = self.template.partition("{label}")
        return slots(before) or slots(after)

    @property
    def is_channel(self) -> bool:
        return not slots(self.template.partition("{label}")[0])

    @property
    def repeats(self) -> int:
        """The most times that the template holds any one field."""
        return max(Counter(_SLOT.findall(self.template)).values())

    @property
    def size(self) -> int:
        """At least the characters that come before an input, counted without writing them out."""
        shown = sum(len(text) for row in self.demonstrations for text in row.values())
        frames = (len(self.demonstrations) + 1) * len(self.template + self.separator)
        return len(self.instruction) + frames + shown * self.repeats

    @property
    def cue(self) -> str:
        """The literal text between the last field and the label, such as `Sentiment:`."""
        literals = _SLOT.split(self._halves()[0])
        return literals[-1].lstrip("\n")

    def showing(self, labels: Mapping[str, Sequence[str]]) -> Self:
        """This prompt with each demonstration's label replaced by its first word."""
        shown = [row | {"label": labels.get(row["label"], [row["label"]])[0]} for row in self.demonstrations]
        return self.model_copy(update={"demonstrations": shown})

    def context(self, fields: Fields, word: str = "") -> str | list[Message]:
        """All that the model reads before the scored part. Only a channel prompt has `word` in it."""
        asked, answered = self._halves()
        question = fill(asked, {**fields, "label": word})
        if not self.chat:
            shown = "".join(fill(self.template, row) + self.separator for row in self.demonstrations)
            return self.instruction + shown + question
        messages = [{"role": "system", "content": self.instruction}] if self.instruction else []
        for row in self.demonstrations:
            messages.append({"role": "user", "content": fill(asked, row)})
            messages.append({"role": "assistant", "content": fill(answered.lstrip(), row)})
        return [*messages, {"role": "user", "content": question}]

    def continuation(self, fields: Fields, word: str) -> str:
        """The scored part: the label's word or, in a channel prompt, all that follows it."""
        answered = self._halves()[1]
        if not self.is_channel:
            answered = answered[: answered.index("{label}")] + "{label}"
        return fill(answered.lstrip() if self.chat else answered, {**fields, "label": word})

    def _halves(self) -> tuple[str, str]:
        before, label, after = self.template.partition("{label}")
        if self.is_channel:
            return before + label, after
        # Tokenizers attach a space to the word that follows it, so it is scored with the label.
        asked = before.removesuffix(" ")
        return asked, self.template[len(asked) :]
