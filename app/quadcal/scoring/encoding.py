"""Turns a prompt and an input into tokens, handling the prompt/label boundary, terminators and truncation."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from typing import Protocol

from quadcal.caller import CALLER
from quadcal.errors import InvalidInput, Notice, quoted
from quadcal.failures import PromptTooLong
from quadcal.scoring.base import Rendering
from quadcal.scoring.labels import check_distinct
from quadcal.scoring.tree import Encoded, Tokens, Tree, common_length
from quadcal.task.prompt import Fields, Message, Prompt, Scoring
from quadcal.task.text import head

TERMINATOR = "\n"
MAX_LABEL_TOKENS = 16384

# A label can change only the last few tokens before it, so it is tokenised after this much context.
_TAIL_CHARS = 64
# A text is first cut to this many characters for each token of the window, to bound the tokenising.
_CHARS_PER_TOKEN = 32
_OPENS_REASONING = re.compile(
    r"(<\|?(\w+[:_])?(think|thinking|thought|reasoning)\|?>|\[think\]|analysis<\|message\|>)\s*$",
    re.IGNORECASE,
)


class Tokenizer(Protocol):
    """Converts between text and a model's tokens."""

    @property
    def start_tokens(self) -> Tokens:
        """Return the tokens that the tokenizer puts before a plain text by default."""

    @property
    def blank_token(self) -> int:
        """Return the token that stands in for an empty context."""

    @property
    def answer_lead(self) -> str:
        """Return the text that the chat template puts between its generation prompt and the answer."""

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        """Tokenise the texts, adding nothing. Only what `render_chat` wrote can become a special token."""

    def render_chat(self, messages: Sequence[Message]) -> str: ...

    def spell(self, tokens: Sequence[int]) -> str:
        """Return the text of the tokens, including special tokens."""


@dataclass(frozen=True)
class _Branches:
    context: Tokens
    continuations: list[Tokens]

    def __len__(self) -> int:
        return len(self.context) + max(map(len, self.continuations), default=0)


class PromptEncoder:
    """Encodes the inputs to one prompt."""

    def __init__(self, tokenizer: Tokenizer, prompt: Prompt, scoring: Scoring, max_tokens: int) -> None:
        self._tokenizer = tokenizer
        self._prompt = prompt
        self._scoring = scoring
        self._max_tokens = max_tokens
        self._max_chars = max_tokens * _CHARS_PER_TOKEN // prompt.repeats
        self._start = () if prompt.chat else tokenizer.start_tokens
        # Two different inputs share only the instruction and demonstrations at the start, and the cue (the
        # template's text after the input) at the end.
        texts = [self._context(dict.fromkeys(prompt.fields, filler), filler) for filler in ("Alpha", "zone")]
        first, second = tokenizer.encode(texts)
        self._head = self._start + first[: common_length(first, second)]
        self._cue_length = common_length(first[::-1], second[::-1])
        # Every input ends with the cue, so the labels are tokenised after it once.
        self._cue = texts[0][len(texts[0]) - common_length(texts[0][::-1], texts[1][::-1]) :][-_TAIL_CHARS:]
        self._after_cue = lru_cache(maxsize=2)(partial(self._tokenize_after, self._cue))

    def encode(self, fields: Fields, words: Sequence[str], branch: bool = True) -> Encoded:
        """Encode one input, truncating only its longest fields until the prompt fits.

        If `branch` is false, the tree has the same context but no continuations.
        """

        def attempt(chars: int) -> list[_Branches]:
            return self._branches({name: head(text, chars) for name, text in fields.items()}, words)

        def length(chars: int) -> int:
            return max(map(len, attempt(chars)))

        longest = max(map(len, fields.values()), default=0)
        kept = min(longest, self._max_chars)
        branches = attempt(kept)
        if max(map(len, branches)) > self._max_tokens:
            if (fixed := length(0)) >= self._max_tokens:
                detail = (
                    f"The prompt takes {fixed} tokens without the input, and the model reads at most "
                    f"{self._max_tokens}."
                )
                hint = (
                    "Shorten the demonstrations, the instruction or the longest label, "
                    f"{quoted(max(words, key=len, default=''))}."
                )
                raise PromptTooLong(detail, hint=hint)
            kept = bisect_right(range(kept), self._max_tokens, key=length) - 1
            branches = attempt(kept)
        trees = [
            Tree.build(self._head, each.context, each.continuations if branch else (), self._cue_length)
            for each in branches
        ]
        return Encoded(trees, truncated=kept < longest)

    def render(self, fields: Fields, words: Sequence[Sequence[str]]) -> Rendering:
        """Return the text that the model would read for one input, and the tokens that it would score."""
        flat = [word for label_words in words for word in label_words]
        encoded, spell = self.encode(fields, flat), self._tokenizer.spell
        check_distinct(encoded, words, self._scoring)
        tree = encoded.trees[0]
        scored = {} if self._scoring == "channel" else dict(zip(flat, tree.continuations))
        return Rendering(
            text=spell(tree.context),
            n_tokens=len(tree.context),
            truncated=encoded.truncated,
            label_tokens={word: self._pieces(tokens) for word, tokens in scored.items()},
        )

    def _pieces(self, tokens: Tokens) -> list[str]:
        """Return the text of each token. Tokens that each hold a part of one character are shown together."""
        pieces, start = [], 0
        for end in range(1, len(tokens) + 1):
            piece = self._tokenizer.spell(tokens[start:end])
            if not piece.endswith("\ufffd") or end == len(tokens):
                pieces.append(piece)
                start = end
        return pieces

    def _branches(self, fields: Fields, words: Sequence[str]) -> list[_Branches]:
        lead = self._tokenizer.answer_lead if self._prompt.chat else ""
        endings = tuple(lead + self._prompt.continuation(fields, word) for word in words)
        if self._scoring == "channel":
            return [self._split(self._context(fields, word), (end,)) for word, end in zip(words, endings)]
        context = self._context(fields)
        branches = self._split(context, endings)
        if self._scoring != "first_token" and _has_prefix_pair(branches.continuations):
            branches = self._split(context, tuple(ending + TERMINATOR for ending in endings))
        for word, tokens in zip(words, branches.continuations):
            if not tokens:
                detail = f"The model's tokenizer gives {quoted(word)} no tokens."
                raise InvalidInput("invalid_labels", detail, hint="Use another word.")
        if (total := sum(map(len, branches.continuations))) > MAX_LABEL_TOKENS:
            detail = f"The labels take {total} tokens in all; the limit is {MAX_LABEL_TOKENS}."
            raise InvalidInput("invalid_labels", detail, hint="Give them shorter words.")
        return [branches]

    def _context(self, fields: Fields, word: str = "") -> str:
        context = self._prompt.context(fields, word)
        return context if isinstance(context, str) else self._tokenizer.render_chat(context)

    def _split(self, text: str, endings: tuple[str, ...]) -> _Branches:
        """Tokenise each ending in context, and score all of them from the last token that none changes."""
        CALLER.get().check_waiting()  # Truncating a long text tokenises it many times.
        [context] = self._tokenizer.encode([text])
        # Use the shortest tail of the text that is tokenised as in the whole text, with two tokens of margin.
        for tail in [self._cue] * text.endswith(self._cue) + [text[-_TAIL_CHARS:], text]:
            alone, changed, continuations = (
                self._after_cue(endings) if tail == self._cue else self._tokenize_after(tail, endings)
            )
            if tail == text or (
                len(alone) >= changed + 2 and context[-changed - 2 :] == alone[-changed - 2 :]
            ):
                break
        context = self._start + context[: len(context) - changed]
        return _Branches(context or (self._tokenizer.blank_token,), continuations)

    def _tokenize_after(self, tail: str, endings: tuple[str, ...]) -> tuple[Tokens, int, list[Tokens]]:
        """Return the tail's tokens, how many of its last tokens any ending changes, and the continuations."""
        alone, *joined = self._tokenizer.encode([tail, *(tail + end for end in endings)])
        stable = min((common_length(alone, tokens) for tokens in joined), default=len(alone))
        if self._scoring == "first_token":
            joined = [tokens[: common_length(alone, tokens) + 1] for tokens in joined]
        return alone, len(alone) - stable, [tokens[stable:] for tokens in joined]


def open_answer_channel(chat: str) -> str:
    """Return a rendered chat prompt, continued to where the answer starts if it is in gpt-oss's format.

    That template stops where the model would choose between its channels for reasoning and for the answer.
    """
    return chat + "<|channel|>final<|message|>" * chat.endswith("<|end|><|start|>assistant")


def reasoning_notices(context: str) -> list[Notice]:
    """Return a warning if a rendered chat prompt ends by opening the model's reasoning."""
    if not (found := _OPENS_REASONING.search(context[-_TAIL_CHARS:])):
        return []
    detail = (
        f"The model's chat template ends in {found[1]}, so the labels are scored as the start of its "
        "reasoning and not as its answer."
    )
    hint = "Set prompt.chat to false, or use a model that answers directly."
    return [Notice("reasoning_template", detail, hint)]


def _has_prefix_pair(continuations: Sequence[Tokens]) -> bool:
    return any(longer[: len(short)] == short for short, longer in pairwise(sorted(set(continuations))))
