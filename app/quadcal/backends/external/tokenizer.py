"""Wraps an external server's tokenizer so that users' text never becomes a special token."""

import re
import secrets
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise

from quadcal.scoring.encoding import open_answer_channel
from quadcal.scoring.tree import Tokens
from quadcal.task.prompt import Message

# These patterns match possible special tokens, such as <|im_end|>, </s> and [INST].
_PATTERNS = re.compile(r"<[^\s<>]{1,60}>"), re.compile(r"\[[^\s\[\]]{1,40}\]")
_MARKER = re.compile("|".join(pattern.pattern for pattern in _PATTERNS))
_OPENING = re.compile(r"[\W_]+(?=.)|.")
# Each lookup and each cut costs a call to the server.
_MAX_LOOKUPS, _MAX_CUTS = 200, 16


def escape_special_tokens(text: str, is_special: Callable[[str], bool] = bool, filler: str = "\u200b") -> str:
    """Insert `filler`, by default a zero-width space, into everything that could be a special token."""
    # The patterns are applied in turn, as a match of one may lie inside a match of the other.
    for pattern in _PATTERNS:
        text = pattern.sub(lambda match: match[0][0] + filler * is_special(match[0]) + match[0][1:], text)
    return text


class ExternalTokenizer:
    """Tokenises text by calling a server.

    Servers find special tokens anywhere in a text, so one that a user wrote is sent in two halves.
    """

    def __init__(
        self,
        tokenize: Callable[[str, bool], Sequence[int]],
        detokenize: Callable[[Sequence[int]], str],
        apply_template: Callable[[Sequence[Message]], str],
    ) -> None:
        """Wrap the server's calls. The second argument of `tokenize` says whether to add special tokens."""
        self._tokenize, self._detokenize, self._apply_template = tokenize, detokenize, apply_template
        self._is_special = lru_cache(maxsize=4096)(self._is_one_token)
        # This prefix on a marker shows that the chat template wrote it.
        self._template_mark = f"\ue000{secrets.token_hex(6)}\ue000"
        # The space stops the text around it from matching as a marker.
        self._guard = f" {secrets.token_hex(8)}"

    @cached_property
    def start_tokens(self) -> Tokens:
        bare, full = (list(self._tokenize("a", add)) for add in (False, True))
        return tuple(full[: full.index(bare[0])])

    @cached_property
    def blank_token(self) -> int:
        return (self.start_tokens or (0,))[0]

    @cached_property
    def answer_lead(self) -> str:
        question = [{"role": "user", "content": "Q"}]
        answered = self._apply_template([*question, {"role": "assistant", "content": "A"}, *question])
        return " " * answered.startswith(self._apply_template(question) + " A")

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        return [
            tuple(token for part in self._segments(text) if part for token in self._tokenize(part, False))
            for text in texts
        ]

    def spell(self, tokens: Sequence[int]) -> str:
        return self._detokenize(tokens)

    def render_chat(self, messages: Sequence[Message]) -> str:
        guarded = [
            message | {"content": escape_special_tokens(message["content"], filler=self._guard)}
            for message in messages
        ]
        text = open_answer_channel(self._apply_template(guarded))
        return _MARKER.sub(lambda match: self._template_mark + match[0], text).replace(self._guard, "")

    def _segments(self, text: str) -> list[str]:
        markers = sorted((each for regex in _PATTERNS for each in regex.finditer(text)), key=re.Match.start)
        untrusted = [each for each in markers if not text.endswith(self._template_mark, 0, each.start())]
        can_look_up = len({each[0] for each in untrusted}) <= _MAX_LOOKUPS
        special = [each for each in untrusted if not can_look_up or self._is_special(each[0])]
        # Cut each marker after its opening punctuation, where most tokenizers would split it anyway.
        cuts = [0, *sorted(each.start() + len(_OPENING.findall(each[0])[0]) for each in special), len(text)]
        segments = [text[start:end].replace(self._template_mark, "") for start, end in pairwise(cuts)]
        return segments if len(special) <= _MAX_CUTS else ["\u200b".join(segments)]

    def _is_one_token(self, marker: str) -> bool:
        tokens = self._tokenize(marker, False)
        # Some tokenizers put a space first.
        return len(tokens) == 1 or (len(tokens) == 2 and self.spell(tokens[1:]).strip() in (marker, ""))
