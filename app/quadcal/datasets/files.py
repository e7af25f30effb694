"""Reading an uploaded file as rows. Each row remembers its line, so that messages can name it."""

import codecs
import csv
import io
import re
from collections import Counter
from typing import Any

from quadcal.errors import InvalidInput, listed, quoted
from quadcal.task.rows import fold
from quadcal.task.values import parse_json

Record = dict[str, Any]

csv.field_size_limit(2**31 - 1)


def read_examples(
    content: bytes, text_column: str | None = None, label_column: str | None = None
) -> list[Record]:
    """CSV, TSV, JSON or JSON Lines, told apart by content. The two columns become `text` and `label`."""
    text = _decode(content)
    records = _json_records(text) if re.match(r'\s*(\[\s*[\]{]|\{\s*["}])', text) else _table_records(text)
    if not records:
        raise InvalidInput(
            "invalid_file", "The file has no rows. It needs a header line, then a row an example."
        )
    columns = [key for key in dict.fromkeys(key for record in records for key in record) if key != "_line"]
    renames = {}
    for field, wanted in (("text", text_column), ("label", label_column)):
        if (column := _find(columns, wanted or field)) is not None:
            renames[column] = field
        elif wanted:
            detail = (
                f"{field}_column is {quoted(wanted)}, but the columns are {listed(map(quoted, columns))}."
            )
            raise InvalidInput("missing_column", detail)
    if text_column and text_column == label_column:
        raise InvalidInput("invalid_request", "text_column and label_column must differ.")
    displaced = set(renames.values()) - set(renames)
    return [{renames.get(k, k): v for k, v in record.items() if k not in displaced} for record in records]


def _find(columns: list[str], name: str) -> str | None:
    return (
        name if name in columns else next((column for column in columns if fold(column) == fold(name)), None)
    )


def _decode(content: bytes) -> str:
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise InvalidInput("invalid_file", "The file is a workbook or an archive. Save it as CSV UTF-8.")
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidInput(
            "invalid_file", f"Line {line} of the file is not UTF-8. Save it as UTF-8."
        ) from None
    # UTF-16 without its mark decodes too, with a NUL beside every letter.
    if text[:200].count("\0") > len(text[:200]) / 4:
        raise InvalidInput("invalid_file", "The file is not UTF-8 text. Save it as UTF-8.")
    return text


def _json_records(text: str) -> list[Record]:
    if text.lstrip().startswith("["):
        records = parse_json(text, "The file")
        if stray := [index for index, record in enumerate(records) if not isinstance(record, dict)]:
            raise InvalidInput("invalid_file", f"Item {stray[0]} of the file is not an object.")
        return records
    records = []
    # Not splitlines(), which also breaks at characters that JSON allows inside a string.
    for number, line in enumerate(re.split(r"\r\n?|\n", text), start=1):
        if line.strip():
            record = parse_json(line, f"Line {number} of the file")
            if not isinstance(record, dict):
                raise InvalidInput("invalid_file", f"Line {number} of the file is not an object.")
            records.append(record | {"_line": number})
    return records


def _table_records(text: str) -> list[Record]:
    first_line = re.sub(r'"[^"]*"', "", re.split(r"[\r\n]", text.lstrip("\r\n "), maxsplit=1)[0])
    delimiter = max(",\t;|", key=first_line.count)
    # Strict, because an unclosed quote would otherwise swallow the rows after it.
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    header: list[str] = []
    records: list[Record] = []
    line = 1
    try:
        for cells in reader:
            if not any(cell.strip() for cell in cells):
                pass
            elif not header:
                header = _header(cells)
            elif any(cell.strip() for cell in cells[len(header) :]):
                detail = (
                    f"Line {line} has {len(cells)} cells, but the header has {len(header)}: "
                    f"{listed(map(quoted, header))}. The header must come first, and a text "
                    f"that holds {delimiter!r} must be in quotes."
                )
                raise InvalidInput("invalid_file", detail)
            else:
                cells += [""] * (len(header) - len(cells))
                records.append({name: cell for name, cell in zip(header, cells) if name} | {"_line": line})
            line = reader.line_num + 1
    except csv.Error as error:
        detail = f"The row that starts on line {line} has a stray or unclosed quote ({error})."
        raise InvalidInput(
            "invalid_file", detail + " Put the text in quotes, and double those inside it."
        ) from None
    return records


def _header(cells: list[str]) -> list[str]:
    header = [cell.strip() for cell in cells]
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InvalidInput("invalid_file", f"The header has the column {quoted(repeated[0])} more than once.")
    return header
