"""Implements `quadcal predict`."""

import io
import json
import os
import sys
from contextlib import ExitStack, suppress
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import typer

from quadcal.cli.connecting import RemoteSettings, connect
from quadcal.cli.options import FileSettings, TaskId, Version, flag, given, read_object, repeated
from quadcal.errors import InvalidInput, quoted
from quadcal.settings import ModelSettings, StoreSettings, WorkerSettings

if TYPE_CHECKING:
    from quadcal.answers import TaskInterface
    from quadcal.bulk.checkpoint import Checkpoint
    from quadcal.bulk.output import Layout
    from quadcal.bulk.run import Results
    from quadcal.cli.printing import Parts
    from quadcal.files.reading import ReadOptions


def predict(
    task_id: TaskId,
    reading: FileSettings,
    remote: RemoteSettings,
    storage: StoreSettings,
    model: ModelSettings,
    worker: WorkerSettings,
    file: Annotated[
        str, typer.Argument(help="A table, JSON, or a text on each line; - for standard input.")
    ] = "-",
    text: Annotated[
        list[str] | None, flag("text", "Predict this, and read no file. May be repeated.")
    ] = None,
    output: Annotated[
        Path | None,
        flag("output", "A .csv, .tsv, .jsonl or .parquet file. A stopped run resumes.", "-o"),
    ] = None,
    json: Annotated[bool, flag("json", "Write JSON Lines, not CSV.")] = False,
    version: Version = None,
    max_error: Annotated[
        float | None, flag("max-error", "Add abstain, to keep errors under this share.")
    ] = None,
    coverage: Annotated[
        float | None, flag("coverage", "Add a set of labels that is right this often.")
    ] = None,
    target_recall: Annotated[
        list[str] | None,
        repeated("target-recall", "Add a decision that finds this share of a label.", metavar="LABEL=SHARE"),
    ] = None,
    target_precision: Annotated[
        list[str] | None,
        repeated(
            "target-precision", "Add a decision for a label that is right this often.", metavar="LABEL=SHARE"
        ),
    ] = None,
    costs: Annotated[
        str | None,
        flag("costs", 'Add the cheapest decision, from JSON like {"true": {"decided": 5}} or a file of it.'),
    ] = None,
    explain: Annotated[
        int | None, flag("explain", "Add this many similar examples. It needs an admin key.", min=0)
    ] = None,
    no_defer: Annotated[bool, flag("no-defer", "Let the version's student answer every row.")] = False,
    batch_rows: Annotated[
        int | None, flag("batch-rows", "Rows in one request. Default: 128, or more of log_probs.", min=1)
    ] = None,
    parallel: Annotated[int, flag("parallel", "Requests at once, to keep several workers busy.", min=1)] = 1,
    restart: Annotated[
        bool, flag("restart", "Begin again, even if an earlier run could be resumed.")
    ] = False,
) -> None:
    """Predict for a file of any size, keeping its columns."""
    from quadcal.bulk.checkpoint import Checkpoint
    from quadcal.bulk.output import choose_layout
    from quadcal.bulk.run import batches, predicted
    from quadcal.cli import printing
    from quadcal.files.reader import open_table

    options = given(
        version=version,
        max_error=max_error,
        coverage=coverage,
        defer=False if no_defer else None,
        target_recall=_targets("target-recall", target_recall),
        target_precision=_targets("target-precision", target_precision),
        costs=read_object("costs", costs) if costs else None,
        explain=explain or None,
    )
    with ExitStack() as stack:
        source = stack.enter_context(open_input(file, text, output))
        checkpoint = Checkpoint(output, [task_id, options, json, reading.text_column], restart)
        version = checkpoint.version or version
        client = stack.enter_context(connect(remote, storage, model, worker, (task_id, version)))
        info = client.interface(task_id, version)
        table = open_table(source, read_options(reading, info, file))
        layout = choose_layout(table, info, options, file, output, json, typed=bool(text))
        checkpoint.check_columns(layout)
        checkpoint.skip(table.records)
        if checkpoint.rows:
            print(f"Resuming after {checkpoint.rows:,} rows.", file=sys.stderr)
        # The whole run uses one version, even if another is activated meanwhile.
        settings = options | {"version": info["version"]}
        results = predicted(client, info, settings, table, batches(table, info, batch_rows), parallel)
        warnings: dict[str, None] = {}
        results = _collect_warnings(results, warnings)
        if text and output is None and not json:
            pairs = [pair for records, answer in results for pair in zip(records, answer["predictions"])]
            printing.show([printing.table(*layout.summary(pairs)), *_similar_examples(pairs)], False, iter)
        else:
            _write(results, checkpoint, layout, source, output)
    for warning in [*table.notices(), *warnings]:
        print(f"Warning: {printing.plain(warning)}", file=sys.stderr)


def read_options(reading: FileSettings, info: "TaskInterface", file: str) -> "ReadOptions":
    from quadcal.files.columns import parse_text_columns
    from quadcal.files.reading import ReadOptions
    from quadcal.task.columns import Columns

    return ReadOptions(
        text_columns=parse_text_columns(reading.text_column or []),
        sheet=reading.sheet,
        encoding=reading.encoding,
        fields=info["fields"],
        remembered=Columns(**info["columns"]) if info["columns"] else None,
        labelled=False,
        plain_lines=info["fields"] == ["text"] and (file == "-" or ".txt" in Path(file.lower()).suffixes),
    )


def _targets(name: str, values: list[str] | None) -> dict[str, float] | None:
    """Return the share that each LABEL=SHARE asks for. A label may itself hold an equals sign."""
    targets: dict[str, float] = {}
    for value in values or ():
        label, _, number = value.rpartition("=")
        try:
            share = float(number)
        except ValueError:
            share = 0
        if not (label and 0 < share < 1) or label in targets:
            detail = f"--{name} must name each label once, with a share between 0 and 1, as in spam=0.9."
            raise InvalidInput("invalid_settings", f"{detail} It is {quoted(value)}.")
        targets[label] = share
    return targets or None


def _similar_examples(pairs: list[Any]) -> "Parts":
    from quadcal.cli import printing

    for record, prediction in pairs:
        if similar := prediction.get("similar_examples"):
            yield f"The examples most like {quoted(record['text'])}:"
            rows = [
                [
                    f"{own['similarity']:.2f}",
                    printing.labels(own.get("labels", own.get("label"))),
                    printing.texts({"text": own.get("text", "")}),
                ]
                for own in similar
            ]
            yield printing.table(["similarity", "label", "text"], rows)


def _collect_warnings(results: "Results", warnings: dict[str, None]) -> "Results":
    """Yield the results, and collect the first few distinct warnings."""
    from quadcal.cli import printing

    for records, answer in results:
        warnings.update(
            {printing.message(notice): None for notice in answer["warnings"] if len(warnings) < 10}
        )
        yield records, answer


def _write(
    results: "Results",
    checkpoint: "Checkpoint",
    layout: "Layout",
    source: BinaryIO,
    output: Path | None,
) -> None:
    from quadcal.cli.progress import progress_bar

    with progress_bar("Predicting", size := _size(source), beside_output=output is None) as bar:
        # The first request comes before the output is opened, so a refusal leaves an earlier file intact.
        first = list(islice(results, 1))
        with checkpoint.writing(layout) as write:
            for records, answer in chain(first, results):
                write(records, answer["predictions"])
                bar.reach(source.tell() if size else 0, f"Predicting: {checkpoint.rows:,} rows")
    if output or not first:
        print(f"Wrote {checkpoint.rows:,} rows{f' to {output}' if output else ''}.", file=sys.stderr)


def _size(source: BinaryIO) -> int | None:
    """Return the size in bytes, or None for a pipe."""
    with suppress(OSError):
        return os.fstat(source.fileno()).st_size if source.seekable() else None
    return None


def open_input(file: str, texts: list[str] | None = None, output: Path | None = None) -> BinaryIO:
    if texts and file != "-":
        raise InvalidInput("invalid_settings", "Give a file or --text, not both.")
    if texts:
        return io.BytesIO(json.dumps([{"text": text} for text in texts]).encode())
    if file == "-" and sys.stdin.isatty():
        raise InvalidInput("invalid_settings", "Give a file, or --text, or pipe texts in.")
    try:
        source = sys.stdin.buffer if file == "-" else Path(file).open("rb")  # noqa: SIM115
    except OSError as error:
        detail = f"Cannot read {quoted(file, 200)}: {error.strerror}."
        raise InvalidInput("invalid_file", detail, hint="To predict for a text, use --text.") from None
    if output and output.is_file() and os.path.samestat(os.fstat(source.fileno()), output.stat()):
        source.close()
        detail = "--output is the input file, which would be lost."
        raise InvalidInput("invalid_settings", detail, hint="Name another.")
    return source
