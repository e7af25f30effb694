"""Separates a mail's new message from what it quotes, and from its signature.

The phrases of mail clients and of sign-offs come from mail-parser-reply, which knows 13 languages. It would
also cut logs, lists and Markdown, so it is asked only about lines that may be mail.
"""

import re
from itertools import islice, takewhile
from typing import NamedTuple

from mailparser_reply.constants import MAIL_LANGUAGES
from mailparser_reply.parser import EmailMessage

# The library's patterns are slow on long lines, so they see only so many lines of at most this length.
_MAX_LINE, _MAX_CANDIDATES, _MAX_DEPTH = 200, 40, 5
_HEADERS = EmailMessage("", list(MAIL_LANGUAGES)).HEADER_REGEX
_FIELD = re.compile(r"[* ]*\w[\w -]{0,20}[*\s]*[:\uff1a].*")
_ADDRESS_OR_TIME = re.compile(r"\w@\w|\d[:.h]\d\d\b|\b20\d\d\b")
_ADDRESS = re.compile(r"<\s*[^\s<>@]+@[^\s<>]+\s*>")
_DATE_AND_TIME = re.compile(r"\b20\d\d\b.{1,20}\d[:.h]\d\d\b")
# The library knows a mail's headers, but not which is which.
_SENDER = re.compile(
    r"\W*(?:from|von|van|de|da|od|fra|från|от|от кого|发件人|差出人|보낸 ?사람)\W*[:\uff1a]", re.I
)
_SUBJECT = re.compile(
    r"\W*(?:subject|betreff|onderwerp|objet|oggetto|asunto|assunto|předmět|temat|emne|ämne|тема|主题|件名|제목)"
    r"[*\s]*[:\uff1a][* ]*(.*)",
    re.I,
)
_RULE = re.compile(r"[-_]{3,}.{0,60}")
_FORWARD = re.compile(
    r"forward|weitergeleitet|transféré|réexpédié|reenviad|encaminhad|inoltrat|doorgestuurd|vidarebefordra"
    r"|videresendt|przekazan|пересыла|転送|转发|전달|^(?:fwd?|wg|tr|rv):",
    re.I,
)
# A short message with one of these phrases makes sense only together with what it quotes.
_POINTER = re.compile(
    r"\b(?:(?:see|per|as|the|read|at|from|details|message|e?-?mail|request) (?:below|above)|forward(?:ing|ed)"
    r"|fyi|any (?:updates?|news)|follow(?:ing)?[ -]up|chasing|still waiting|same (?:here|issue|problem)"
    r"|(?:on|at|into|with|about|handle|take) this(?: one)?(?=[?.,!]| please|$)"
    r"|unten|ci-dessous|abajo|abaixo|sotto|hieronder|nedan|poniżej|ниже)\b|下記|以下|如下|아래",
    re.I | re.M,
)
_FEW_WORDS, _POINTING_WORDS = 4, 40
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|\w+")
_GREETING = re.compile(r"\A(?:hi|hello|hey|dear|hallo|bonjour|hola|ciao)\b(?: \w+){0,2}\W*", re.I)

_SIGN_OFFS = [
    *(phrase.rstrip(",.") for own in MAIL_LANGUAGES.values() for phrase in own.get("signatures", ())),
    "(?:(?:with )?(?:warm|warmest|kindest|thanks (?:and|&)) )?regards|best wishes|many thanks|cheers",
    "(?:yours )?(?:sincerely|faithfully)|atenciosamente|\u0441 уважением|--",
]
# The library's pattern for a Swedish "/Anna" would also match a command or a path.
_SIGN_OFF = re.compile(f"(?:{'|'.join(own for own in _SIGN_OFFS if own[0] != '/')})\\W?", re.I)
_SENT_FROM = re.compile("|".join(filter(None, (own.get("sent_from") for own in MAIL_LANGUAGES.values()))))
_DEVICE = re.compile("iphone|ipad|android|outlook|galaxy|phone|mobile|blackberry", re.I)
_NOTICE = re.compile(
    r"confiden[tcz]i[ae]l|intended (?:recipient|solely|only)|vertraulich|to unsubscribe"
    r"|registered (?:in|office)|consider the environment",
    re.I,
)
_PERSONAL = re.compile(r"\b(?:I|me|my|P\.? ?S|ich|je)\b", re.I)
_SIGNATURE_LINES, _NAME_WORDS, _DETAIL_WORDS = 12, 5, 14


class _Opening(NamedTuple):
    """Describes the lines with which a mail client introduces an earlier message."""

    start: int
    end: int
    subject: str
    forwards: bool


def new_message(text: str, depth: int = 0) -> str:
    """Return the new message. What it quotes follows if that is forwarded, or the new one says little."""
    lines = text.splitlines()
    if not (opening := _opening(lines)):
        kept = _unsigned(lines)
        return text if len(kept) == len(lines) else "\n".join(kept).strip()
    own, quoted = lines[: opening.start], lines[opening.end :]
    if next(filter(None, map(str.strip, quoted)), "").startswith(">"):
        # The answer may also stand below the quotation, or between its parts.
        answers = [line for line in quoted if not line.lstrip().startswith(">")]
        own = [*_unsigned(own, may_be_empty=True), "", *answers]
        quoted = [line.lstrip()[1:].removeprefix(" ") for line in quoted if line.lstrip().startswith(">")]
    # Above a quotation, a signature may be all that there is.
    new = re.sub(r"\n\s*\n", "\n\n", "\n".join(_unsigned(own, may_be_empty=True))).strip()
    words = _word_count(new)
    if not (opening.forwards or words < _FEW_WORDS or (words < _POINTING_WORDS and _POINTER.search(new))):
        return new
    earlier = new_message("\n".join(quoted), depth + 1) if depth < _MAX_DEPTH else "\n".join(quoted)
    return "\n\n".join(filter(None, [new, opening.subject, earlier.strip()])) or text


def _opening(lines: list[str]) -> _Opening | None:
    short = [line.strip().lstrip("> ") if len(line) <= _MAX_LINE else "" for line in lines]
    candidates = (index for index, line in enumerate(short) if ":" in line or "\uff1a" in line)
    for index in islice(candidates, _MAX_CANDIDATES):
        if found := _attribution(lines, short, index) or _header_block(short, index):
            return found
    return None


def _attribution(lines: list[str], short: list[str], index: int) -> _Opening | None:
    """Recognise a line such as "On Monday, Ann wrote:" that ends here. It may have been wrapped."""
    if not short[index].endswith((":", "\uff1a")):
        return None
    starts = [index, index - 1] if index and short[index - 1] else [index]
    joined = {start: " ".join(" ".join(short[start : index + 1]).split()) for start in starts}
    is_quoted = "".join(lines[index + 1 : index + 4]).lstrip().startswith(">")
    for start, line in joined.items():
        is_likely = "@" in line or (is_quoted and _ADDRESS_OR_TIME.search(line))
        if is_likely and _HEADERS.fullmatch(line):
            return _Opening(start, index + 1, "", False)
    # In any other language, an address or a time before a quotation shows what the line is.
    starts = [start for start, line in joined.items() if _ADDRESS.search(line) or _DATE_AND_TIME.search(line)]
    return _Opening(starts[0], index + 1, "", False) if starts and is_quoted else None


def _header_block(short: list[str], index: int) -> _Opening | None:
    """Recognise lines such as "From:", "Sent:" and "Subject:" that start here."""
    fields = list(takewhile(_FIELD.fullmatch, short[index : index + 8]))
    # A form has lines like these too, but also others, such as "Message:".
    while fields and not (_SUBJECT.match(fields[-1]) or _HEADERS.match(f"{fields[-1]}\n" * 2)):
        fields.pop()
    if len(fields) < 3 or not _SENDER.match(fields[0]):
        return None
    subject, end = next((own[1] for own in map(_SUBJECT.match, fields) if own), ""), index + len(fields)
    start = max((own for own in range(max(index - 3, 0), index) if short[own]), default=index)
    forwards = len(short[start]) < 60 and short[start][-1] in "-:" and bool(_FORWARD.search(short[start]))
    is_marked = forwards or bool(_RULE.fullmatch(short[start]))
    if not (is_marked or "@" in fields[0] or (subject and len(fields) > 3)):
        return None  # A booking or a transfer also has a "From:", a "To:" and a date.
    # A mail client always names the recipient as well. Without that, nothing says that this is an old mail.
    forwards |= not is_marked and len(fields) < 4
    return _Opening(start if is_marked else index, end, subject, forwards or bool(_FORWARD.match(subject)))


def _unsigned(lines: list[str], may_be_empty: bool = False) -> list[str]:
    """Leave out the sign-off, the name and address below it, and legal notices. A postscript stays."""
    short = [line.strip() if len(line) <= _MAX_LINE else "?" for line in lines]
    written = [index for index, line in enumerate(short) if line]
    for place in range(max(len(written) - 2 * _SIGNATURE_LINES, 0), len(written)):
        line, later = short[start := written[place]], written[place + 1 :]
        if len(line) < 40 and _SENT_FROM.match(line) and _DEVICE.search(line):
            end = start + 1
        elif _SIGN_OFF.fullmatch(line) and later and _is_name(short[later[0]]):
            end = later[0] + len(list(takewhile(_is_detail, short[later[0] :][:_SIGNATURE_LINES])))
        else:
            continue
        if may_be_empty or _word_count("\n".join(lines[:start])) > 1:
            rest = _unsigned(lines[end:], may_be_empty=True)
            parts = (own for own in "\n".join(rest).split("\n\n") if own.strip() and not _is_notice(own))
            return lines[:start] + "\n\n".join(parts).splitlines()
    return lines


def _is_notice(paragraph: str) -> bool:
    return bool(_NOTICE.search(paragraph)) and not _PERSONAL.search(paragraph)


def _word_count(text: str) -> int:
    return len(_WORD.findall(_GREETING.sub("", text.strip())))


def _is_name(line: str) -> bool:
    words = line.split()
    has_prose = re.search(r"[:\d]", line) or any(own.islower() and own[3:] for own in words)
    is_capital = line[0].isalpha() and not line[0].islower()
    return is_capital and not has_prose and len(words) <= _NAME_WORDS and _is_detail(line)


def _is_detail(line: str) -> bool:
    """Return whether the line may be a title, a firm or a way to reach it, and not a sentence."""
    is_note = line.endswith(("?", "!")) or re.match(r"p\.? ?s\b|n\.?b\b|#|```|\w*error\b", line, re.I)
    small = sum(word.rstrip(".").isalpha() and word.islower() for word in line.split())
    is_short = small < (1 if line.endswith(".") else 3) and len(line.split()) <= _DETAIL_WORDS
    return bool(line) and not is_note and is_short
