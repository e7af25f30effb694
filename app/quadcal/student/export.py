"""Packs a student into a zip that runs without QuadCal, on ONNX Runtime and the tokenizers library."""

import io
import json
import zipfile
from collections.abc import Sequence
from importlib import resources
from typing import Any

from quadcal import cleaning
from quadcal.arrays import Floats
from quadcal.student.tokens import MAX_FIELD_CHARS
from quadcal.task.prompt import Prompt

# This matches what str.strip removes, which is a little more than Unicode's white space.
_SPACE = r"[\s\x{1c}-\x{1f}]"


def export_zip(
    onnx: bytes,
    tokenizer: bytes,
    labels: Sequence[str],
    fields: Sequence[str],
    prompt: Prompt,
    longest: int | None,
    thresholds: Floats | None = None,
) -> bytes:
    """Return the zip. `labels` and `fields` are in the order of training, and `longest` is in bytes."""
    files: dict[str, bytes | str] = {
        "model.onnx": onnx,
        "tokenizer.json": _self_contained(tokenizer, prompt.trim),
        "reading.json": json.dumps({"clean": prompt.clean, "max_bytes": longest}),
        "labels.json": json.dumps(list(labels)),
    }
    if prompt.clean:
        modules = (own for own in resources.files(cleaning).iterdir() if own.name.endswith(".py"))
        files |= {f"cleaning/{own.name}": own.read_bytes() for own in modules}
    if len(fields) > 1:
        files["fields.json"] = json.dumps(list(fields))
    if thresholds is not None:
        files["thresholds.json"] = json.dumps(thresholds.tolist())
    buffer = io.BytesIO()
    # Weights hardly compress, and trying would take seconds.
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def _self_contained(tokenizer: bytes, trim: bool) -> str:
    """Return a tokenizer.json that also does what the server does to a text before it tokenises it."""
    definition = json.loads(tokenizer)
    trimming = [
        _replace(r"\r\n?|[\x{85}\x{2028}\x{2029}]", "\n"),
        {"type": "NFC"},
        _replace(rf"\A{_SPACE}+|(?<!{_SPACE}){_SPACE}++\z", ""),
    ]
    cut = _replace(rf"\A[\s\S]{{{MAX_FIELD_CHARS}}}\K[\s\S]+", "")
    steps = [*(trimming if trim else []), cut, *filter(None, [definition["normalizer"]])]
    definition["normalizer"] = {"type": "Sequence", "normalizers": steps}
    return json.dumps(definition, ensure_ascii=False, separators=(",", ":"))


def _replace(pattern: str, content: str) -> dict[str, Any]:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}
