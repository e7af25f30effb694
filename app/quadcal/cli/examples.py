"""Implements `quadcal examples`."""

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from quadcal.cli.connecting import RemoteSettings, connect
from quadcal.cli.options import TaskId, Version, flag
from quadcal.errors import InvalidInput
from quadcal.settings import StoreSettings

if TYPE_CHECKING:
    from quadcal.answers import Calibrator


def examples(
    task_id: TaskId,
    remote: RemoteSettings,
    storage: StoreSettings,
    output: Annotated[
        Path | None,
        flag("output", "A .jsonl, .json, .csv, .tsv or .parquet file. Default: standard output.", "-o"),
    ] = None,
    version: Version = None,
) -> None:
    """Download a task's examples and demonstrations, in a form that quadcal fit reads."""
    from quadcal.bulk.examples import SUFFIXES, examples_file
    from quadcal.cli.printing import counted, plain

    output = None if output == Path("-") else output
    suffix = output.suffix.lower() if output else ""
    if suffix not in SUFFIXES:
        detail = f"--output must be .jsonl, .json, .csv, .tsv or .parquet, not {suffix}."
        raise InvalidInput("invalid_settings", detail)
    with connect(remote, storage) as client:
        info = client.get(task_id, version)
        rows = client.examples(task_id, info["version"], flat=True)
        fields = client.interface(task_id, info["version"])["fields"]
    content, guarded = examples_file(rows, suffix, escaped=not output and sys.stdout.isatty())
    if output:
        output.write_bytes(content)
    else:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    notes = [f"Wrote {len(rows):,} rows of version {info['version']}{f' to {output}' if output else ''}."]
    if rows:
        command = shlex.join(["quadcal", "fit", str(output or "-"), *_fit_flags(info, fields, rows)])
        notes.append(f"To fit on them, run: {command}")
    if history := info.get("n_history"):
        notes.append(f"The file leaves out {counted(history, 'row')} of history, which a fit would trust.")
    if guarded:
        notes.append(
            f"Warning: {guarded:,} cells got a leading ', so that a spreadsheet does not run them as "
            "formulas. To keep the texts exactly as they are, write a .jsonl file."
        )
    print(plain("\n".join(notes)), file=sys.stderr)


def _fit_flags(info: "Calibrator", fields: list[str], rows: list[dict[str, Any]]) -> list[str]:
    """Return the flags with which a fit reads the same rows, and has the version's prompt and settings."""
    flags = [] if info["kind"] == "classification" else [f"--kind={info['kind']}"]
    flags += [f"--method={info['method']}"]
    flags += [f"--text-column={name}" for name in fields if fields != ["text"]]
    flags += [f"--out-of-scope={label}" for label in info.get("out_of_scope", ())]
    config: dict[str, object] = {
        key: value for key in ("prompt", "priors", "options", "seed") if (value := info.get(key))
    }
    if info["labels"]:
        config["labels"] = info["label_words"]
    if (scoring := info.get("scoring", "sum")) != "sum":
        config["scoring"] = scoring
    is_partly_labelled = any("label" not in row and "labels" not in row for row in rows)
    # Descriptions, even empty ones, also make auto keep the rows that have no label.
    if info.get("descriptions") or (info["method"] == "auto" and is_partly_labelled):
        config["descriptions"] = dict.fromkeys(info["labels"], "") | (info.get("descriptions") or {})
    if config:
        # A character that cannot be printed would not survive being copied from a terminal.
        readable = json.dumps(config, ensure_ascii=False)
        flags += ["--config=" + (readable if readable.isprintable() else json.dumps(config))]
    return flags
