"""Formats a version's examples as a file that a fit reads."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from quadcal.bulk.cells import as_cells, as_text, delimited, is_formula
from quadcal.errors import InvalidInput

SUFFIXES = ("", ".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def examples_file(rows: Sequence[Mapping[str, Any]], suffix: str, escaped: bool) -> tuple[bytes, int]:
    """Return the content of a file with that suffix, and how many cells differ from the stored values.

    JSON is `escaped` to ASCII for a terminal, which some other characters can control.
    """
    if suffix == ".parquet":
        from quadcal.bulk.parquet import parquet_file  # pyarrow takes time to import.

        return parquet_file(rows), 0
    if suffix not in _SEPARATORS:
        lines = [json.dumps(row, ensure_ascii=escaped) for row in rows]
        text = (
            "[\n" + ",\n".join(lines) + "\n]\n" if suffix == ".json" else "".join(f"{own}\n" for own in lines)
        )
        return text.encode(), 0
    columns = list(dict.fromkeys(key for row in rows for key in row))
    if nested := [key for key in ("log_probs", "choices") if key in columns]:
        detail = f"These examples have {nested[0]}, which a table cannot hold."
        raise InvalidInput("invalid_settings", detail, hint="Write a .jsonl file.")
    cells = [columns, *([as_text(row.get(key)) for key in columns] for row in rows)]
    # Without a byte-order mark, Excel misreads UTF-8.
    content = "\ufeff".encode() + delimited(map(as_cells, cells), _SEPARATORS[suffix])
    return content, sum(is_formula(cell) for row in cells for cell in row)
