"""Wraps a transformers tokenizer so that users' text never becomes a special token."""

import copy
import hashlib
import re
import secrets
import threading
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from typing import Any

from transformers import AddedToken

from quadcal.errors import InvalidInput
from quadcal.scoring.encoding import open_answer_channel
from quadcal.scoring.tree import Tokens
from quadcal.task.prompt import Message

# Some chat templates print today's date, which would move the scores every night. transformers passes no
# functions to a template, so this macro shadows its clock with one that always says 1 January 2025.
_FIXED_CLOCK = (
    "{% macro strftime_now(pattern) %}{{ pattern"
    + "".join(f"|replace('%{code}', '{date(2025, 1, 1).strftime('%' + code)}')" for code in "aAbBdHIjmMSyY")
    + " }}{% endmacro %}\n"
)


class TextTokenizer:
    """Tokenises with special tokens off. A chat template reaches them through unguessable aliases."""

    def __init__(self, tokenizer: Any) -> None:
        self._lock = threading.Lock()
        self._tokenizer = copy.deepcopy(tokenizer)
        bare, full = (tokenizer("a", add_special_tokens=add)["input_ids"] for add in (False, True))
        self.start_tokens: Tokens = tuple(full[: full.index(bare[0])])
        self.blank_token: int = next(
            t for t in (tokenizer.bos_token_id, tokenizer.eos_token_id, 0) if t is not None
        )

        specials = {index: token for index, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._special_ids = set(specials)
        self._guard = f"\ue000{secrets.token_hex(6)}\ue000"
        self._aliases: dict[str, str] = {}
        self._real_ids: dict[int, int] = {}
        self.chat_digest: str | None = None
        self.answer_lead = ""
        if tokenizer.chat_template:
            self._prepare_chat(specials)

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        with self._lock:
            encoded = self._tokenizer(list(texts), add_special_tokens=False, split_special_tokens=True)
        return [tuple(self._real_ids.get(token, token) for token in ids) for ids in encoded["input_ids"]]

    def spell(self, tokens: Sequence[int], specials: bool = True) -> str:
        with self._lock:
            return self._tokenizer.decode(
                tokens, skip_special_tokens=not specials, clean_up_tokenization_spaces=False
            )

    def is_special(self, token: int) -> bool:
        return token in self._special_ids

    def render_chat(self, messages: Sequence[Message]) -> str:
        if self.chat_digest is None:
            detail = "This model has no chat template."
            raise InvalidInput("no_chat_template", detail, hint="Set prompt.chat to false.")
        # Break up special tokens in the messages, so that those left whole are the template's own.
        guarded = [
            message | {"content": self._special.sub(lambda m: self._guard.join(m[0]), message["content"])}
            for message in messages
        ]
        try:
            text = open_answer_channel(self._apply_template(guarded))
        except Exception as error:  # A template may raise any exception.
            if guarded[0]["role"] != "system":
                detail = f"The chat template refused the prompt: {error}"
                raise InvalidInput("invalid_prompt", detail) from None
            system, first, *rest = messages
            joined = system["content"].rstrip() + "\n\n" + first["content"]
            return self.render_chat([first | {"content": joined}, *rest])
        return self._special.sub(lambda found: self._aliases[found[0]], text).replace(self._guard, "")

    def _prepare_chat(self, specials: dict[int, Any]) -> None:
        secret = secrets.token_hex(6)
        self._aliases = {token.content: f"<{secret}{index}>" for index, token in specials.items()}
        self._tokenizer.add_tokens(
            [
                AddedToken(
                    self._aliases[t.content], lstrip=t.lstrip, rstrip=t.rstrip, normalized=t.normalized
                )
                for t in specials.values()
            ]
        )
        to_id = self._tokenizer.convert_tokens_to_ids
        self._real_ids = {to_id(self._aliases[token.content]): index for index, token in specials.items()}
        longest_first = sorted(self._aliases, key=len, reverse=True)
        self._special = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        question = [{"role": "user", "content": "Q"}]
        template = str(self._tokenizer.chat_template)
        # A template that fails here is reported when a prompt first asks for chat.
        with suppress(Exception):
            asked = self._apply_template(question)
            # What is added to the template moves the scores, so it is part of the digest.
            template += open_answer_channel(asked).removeprefix(asked)
            if self._apply_template([*question, {"role": "assistant", "content": "A"}]).startswith(
                asked + " A"
            ):
                self.answer_lead = " "
        self.chat_digest = hashlib.sha256(template.encode()).hexdigest()[:16]

    def _apply_template(self, messages: Sequence[Message]) -> str:
        return self._tokenizer.apply_chat_template(
            messages,
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
            chat_template=_FIXED_CLOCK + self._tokenizer.get_chat_template(),
        )
