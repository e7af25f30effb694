"""Turns HTML, and a whole mail in MIME, into the plain text that a reader would see."""

import email
import email.policy
import re
from contextlib import suppress

from html_text import etree_to_text
from lxml import etree, html

_TAGS = "html|body|div|p|span|font|table|tr|td|center|blockquote|article|h[1-6]|[uo]l|a|b|i|strong|pre"
_DOCUMENT = re.compile(
    r"\s*(?:<\?xml[^>]*>\s*)?<(?:!doctype html|html\b|head\b|body\b|meta\b)[^>]*>\s*<", re.I
)
_FIRST_TAG = re.compile(rf"\s*<(?:{_TAGS}|head|meta|style|br|img)(?:\s[^<>]*)?/?>", re.I)
_LAST_TAG = re.compile(rf"(?:</(?:{_TAGS})>|<(?:br|hr|img)\b[^<>]*>)\Z", re.I)
# Someone who writes about a tag sets it apart. An editor puts it right after the line that it ends.
_BREAK_AFTER_WORDS = re.compile(r"[^<`]*[\w.,!?]<(?:br ?/?|div(?: [^<>]*)?|/p)>[^`]*", re.I)
_UNSEEN = "head", "title", "style", "script", "template", "svg", "xml", etree.Comment, etree.PI
_HIDING = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.I)

_HEADER_LINES = re.compile(r"(?:[\w-]+:.*\n(?:[ \t].*\n)*+){3,}+\r?\n")
_MIME_HEADER = re.compile(r"^(?:MIME-Version|Message-ID):", re.I | re.M)
_MAX_MIME_LINES, _MAX_MIME_PARTS, _MAX_HEADER_CHARS = 20_000, 100, 2000


def visible_text(text: str) -> str:
    if (headers := _HEADER_LINES.match(text)) and _MIME_HEADER.search(headers[0]):
        with suppress(Exception):  # A damaged mail can fail in any way, and is then read as it is.
            return _from_mime(text)
    return _from_html(text) if _is_html(text) else text


def _is_html(text: str) -> bool:
    if _DOCUMENT.match(text) or (_FIRST_TAG.match(text) and _LAST_TAG.search(text.rstrip()[-2000:])):
        return "```" not in text
    return bool(_BREAK_AFTER_WORDS.fullmatch(text))


def _from_mime(text: str) -> str:
    """Return the subject and the body. The standard parser is slow on long headers, so they are cut."""
    lines = text.split("\n", _MAX_MIME_LINES)[:_MAX_MIME_LINES]
    if sum(line.lower().startswith("content-type:") for line in lines) > _MAX_MIME_PARTS:
        return text
    policy = email.policy.default.clone(
        header_factory=lambda name, value: email.policy.default.header_factory(
            name, value[:_MAX_HEADER_CHARS]
        )
    )
    message = email.message_from_string("\n".join(lines), policy=policy)
    if (part := message.get_body(("plain", "html"))) is None:
        return str(message["subject"] or "")
    # A body that is not encoded is text already, whatever its charset was.
    is_encoded = str(part["content-transfer-encoding"]).lower() in ("base64", "quoted-printable")
    body = part.get_content() if is_encoded else part.get_payload()
    body = _from_html(body) if part.get_content_subtype() == "html" else body
    return f"{message['subject'] or ''}\n\n{body}".strip()


def _from_html(text: str) -> str:
    """Return the visible text, with quotations marked as they are in plain mail."""
    parser = html.HTMLParser(encoding="utf-8", huge_tree=True, no_network=True)
    root = etree.fromstring(text.replace("\0", "").encode(errors="replace"), parser)
    if root is None or any(error.level_name == "FATAL" for error in parser.error_log):
        return text  # It is nested more deeply than the parser follows.
    etree.strip_elements(root, *_UNSEEN, with_tail=False)
    for element in root.xpath("body//*[@style or @hidden]"):
        if element.get("hidden") is not None or _HIDING.search(element.get("style", "")):
            element.clear(keep_tail=True)
    etree.strip_tags(root, "span", "font", "a", "b", "i", "u", "strong", "em")
    for _, element in (walk := etree.iterwalk(root, ("start",), tag="blockquote")):
        walk.skip_subtree()
        element.tag = "quoted"
    for element in list(root.iter("quoted")):
        lines = etree_to_text(element).split("\n")
        element.clear(keep_tail=True)
        element.tag = "div"
        for line in lines:
            etree.SubElement(element, "div").text = re.sub("[\0-\x1f\ufffe\uffff]", "", f"> {line}")
    return etree_to_text(root)
