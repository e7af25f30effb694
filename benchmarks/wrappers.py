"""Wraps a short text as real traffic would: in a mail, in HTML, or in the middle of other talk."""

import html
import random
import textwrap
from collections.abc import Sequence

_SIGNATURES = (
    "Best regards,\nR. Customer\nPurchasing | Example GmbH\nTel. +49 30 5550 100",
    "Many thanks\nSam\n\nSent from my Galaxy",
    "--\nKim Example\nexample.org",
    "Yours faithfully,\nDr A. Example\n\nThis email is intended solely for its addressee. "
    "If that is not you, please delete it and tell the sender.",
    "Ta,\nJo",
)
_REPLIES = (
    "On Tuesday, 12 January 2027, 16:02:11 GMT, Desk <desk@example.org> wrote:\n\n{marked}",
    "On 1/12/27 4:02 PM, Desk wrote:\n{marked}",
    "From: Desk <desk@example.org>\nDate: Tuesday, 12 January 2027 at 16:02\nTo: Me\n"
    "Subject: Re: Hello\n\n{plain}",
    "Am 12.01.27 um 16:02 schrieb Desk:\n{marked}",
    "-------- Original message --------\nFrom: Desk <desk@example.org>\nDate: 12/01/2027 16:02 (GMT+00:00)\n"
    "To: me@example.org\nSubject: Hello\n\n{plain}",
)
_PAGES = (
    '<html><head><meta charset="utf-8"><style>td {{padding: 0}}</style></head><body>'
    '<div style="display:none">{other}</div>'
    '<table width="600"><tr><td style="font-family: Arial">{text}</td></tr></table></body></html>',
    '<div dir="auto">{text}</div><div><br></div><div>On 12 Jan 2027, at 16:02, Desk &lt;desk@example.org&gt; '
    'wrote:</div><blockquote type="cite"><div>{other}</div></blockquote>',
    '<p><span style="color: rgb(34, 34, 34); font-size: 14px;">{text}</span></p><p><br></p>',
)


def as_reply(text: str, other: str, draw: random.Random) -> str:
    """Put the text above a signature and a quotation of `other`."""
    marked = textwrap.indent(textwrap.fill(other, 70), "> ")
    return (
        f"{text}\n\n{draw.choice(_SIGNATURES)}\n\n{draw.choice(_REPLIES).format(plain=other, marked=marked)}"
    )


def as_html(text: str, other: str, draw: random.Random) -> str:
    return draw.choice(_PAGES).format(text=html.escape(text), other=html.escape(other))


def buried(text: str, talk: Sequence[str], draw: random.Random) -> str:
    """Put the text at a random place in about 300 to 3,000 tokens of talk, as lines or as one paragraph."""
    lines, room = [], 4 * 300 * 10 ** draw.random()
    for line in draw.sample(talk, len(talk)):
        lines.append(line)
        if (room := room - len(line)) < 0:
            break
    lines.insert(draw.randrange(len(lines) + 1), text)
    return draw.choice("\n ").join(lines)
