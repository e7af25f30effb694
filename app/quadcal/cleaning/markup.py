"""Turns HTML, and a whole mail in MIME, into the plain text that a reader would see."""

import email
import email.policy
import re
from contextlib import suppress
from typing import Any

from html_text import etree_to_text
from lxml import etree, html

_TAGS = "html|body|div|p|span|font|table|tr|td|center|blockquote|article|h[1-6]|[uo]l|a|b|i|strong|pre"
_DOCUMENT = re.compile(
    r"\s*(?:<\?xml[^>]*>\s*)?<(?:!doctype html|html\b|head\b|body\b|meta\b)[^>]*>\s*<", re.I
)
_FIRST_TAG = re.compile(rf"\s*<(?:{_TAGS}|head|meta|style|br|img)(?:\s[^<>]*)?/?>", re.I)
_LAST_TAG = re.compile(rf"(?:</(?:{_TAGS})>|<(?:br|hr|img)\b[^<>]*>)\Z", re.I)
# Someone who writes about a tag sets it apart. An editor puts it right after the line that it ends.
_BREAK_AFTER_WORDS = re.compile(r"[^<`]*[\w.,!?]<(?:br ?/?|div(?: [^<>]*)?|/p)>", re.I)
_BREAKS = re.compile(r"<br ?/?>(?! [a-z])", re.I)
# The parser would stop at these tags, though mail servers add text before and after a document.
_ENDS = re.compile(r"</(?:body|html)\s*>", re.I)
# The parser's time grows with the square of a tag's attributes. This finds a tag that has hundreds.
_CROWDED_TAG = re.compile(
    r"""<\w++(?:[\s/]*+[^\s/<>=]++(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s<>]*+))?+){300}"""
)
_UNSEEN = "head", "title", "style", "script", "template", "svg", "xml", etree.Comment, etree.PI
_HIDING = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.I)

_HEADER_LINES = re.compile(r"(?:[\w-]+:.*\n(?:[ \t].*\n)*+){3,}+\r?\n")
_MIME_HEADER = re.compile(r"^(?:MIME-Version|Message-ID):", re.I | re.M)
_MAX_MIME_LINES, _MAX_MIME_PARTS, _MAX_HEADER_CHARS = 20_000, 100, 2000


def as_mail(text: str) -> tuple[str, str]:
    """Return the subject, if the text is a whole mail in MIME, and the visible text."""
    if (headers := _HEADER_LINES.match(text)) and _MIME_HEADER.search(headers[0]):
        with suppress(Exception):  # A damaged mail can fail in any way, and is then read as it is.
            return _from_mime(text)
    is_closed = _LAST_TAG.match(text[text.rfind("<") :].rstrip())
    has_breaks = "`" not in text and _BREAK_AFTER_WORDS.match(text)
    if _DOCUMENT.match(text) or (is_closed and (has_breaks or _FIRST_TAG.match(text))):
        return "", text if "```" in text else _from_html(text)
    # Anything else that looks like a tag may be the writer's own text.
    return "", _BREAKS.sub("\n", text) if has_breaks else text


def _from_mime(text: str) -> tuple[str, str]:
    """Return the subject and the body. The standard parser is slow on long headers, so they are cut."""
    lines = text.split("\n", _MAX_MIME_LINES)[:_MAX_MIME_LINES]
    if sum(line.lower().startswith("content-type:") for line in lines) > _MAX_MIME_PARTS:
        return "", text
    parse = email.policy.default.header_factory
    policy = email.policy.default.clone(header_factory=lambda key, own: parse(key, own[:_MAX_HEADER_CHARS]))
    message = email.message_from_string("\n".join(lines), policy=policy)
    attached = (own.get_payload(0) for own in message.walk() if own.get_content_type() == "message/rfc822")
    body = "\n\n".join(filter(None, map(_body, [message, *attached])))
    return (str(message["subject"] or ""), body) if body or not message.defects else ("", text)


def _body(message: Any) -> str:
    for part in filter(None, (message.get_body([kind]) for kind in ("plain", "html"))):
        # A body that is not encoded is text already, whatever its charset was.
        is_encoded = str(part["content-transfer-encoding"]).lower() in ("base64", "quoted-printable")
        if text := (part.get_content() if is_encoded else part.get_payload()).strip():
            return _from_html(text) if part.get_content_subtype() == "html" else text
    return ""


def _from_html(text: str) -> str:
    """Return the visible text, with quotations marked as they are in plain mail."""
    if _CROWDED_TAG.search(text):
        return text
    parser = html.HTMLParser(encoding="utf-8", huge_tree=True, no_network=True)
    root = etree.fromstring(_ENDS.sub("", text).replace("\0", "").encode(errors="replace"), parser)
    if root is None or any(error.level_name == "FATAL" for error in parser.error_log):
        return text  # It is nested more deeply than the parser follows.
    etree.strip_elements(root, *_UNSEEN, with_tail=False)
    for element in root.xpath("//*[@style or @hidden]"):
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
