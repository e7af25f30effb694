"""Sends a stream of records for prediction, a bounded number at a time."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from quadcal.answers import Predictions, TaskInterface
from quadcal.client import Client
from quadcal.errors import InvalidInput, listed, quoted
from quadcal.files.columns import id_columns
from quadcal.files.reading import Record
from quadcal.files.table import Table
from quadcal.task.values import scalar_to_text

Results = Iterator[tuple[list[Record], Predictions]]

# This is far below any server's limit on a body, however long the texts are.
_MAX_BATCH_CHARS = 2**20
# Precomputed scores need no model, so many more of them go in one request.
_BATCH_ROWS, _BATCH_SCORES = 128, 32_768


def batches(table: Table, info: TaskInterface, rows: int | None) -> Iterator[list[Record]]:
    """Yield batches of at most `rows` records, ending one early if its texts are long."""
    if rows is None:
        is_scored = all(record.get("log_probs") is not None for record in table.sample)
        rows = max(_BATCH_ROWS, is_scored * _BATCH_SCORES // (len(info["labels"]) + 4))
    batch: list[Record] = []
    chars = 0
    for record in table.records:
        batch.append(record)
        chars += sum([len(value) for value in record.values() if type(value) is str])
        if len(batch) == rows or chars > _MAX_BATCH_CHARS:
            yield batch
            batch, chars = [], 0
    if batch:
        yield batch


def predicted(
    client: Client,
    info: TaskInterface,
    settings: Mapping[str, Any],
    table: Table,
    source: Iterable[list[Record]],
    parallel: int,
) -> Results:
    """Return an iterator of batches with their predictions, in order. A missing column raises at once."""
    remembered = info["columns"]["names"] if info["columns"] else {}
    missing = [remembered.get(field, field) for field in info["fields"] if field not in table.chosen]
    if missing and table.sample and "log_probs" not in table.columns:
        needed, found = (listed(map(quoted, names), 30) for names in (missing, table.info.columns))
        several = (
            f"each of its {count} text columns" if (count := len(info["fields"])) > 1 else "the text column"
        )
        detail = f"The task needs {needed}, but the columns are {found}."
        hint = f"Name {several} with --text-column, as column_1 or the like if the file has no header."
        raise InvalidInput("missing_column", detail, hint=hint)
    columns = {field: table.chosen.get(field, field) for field in info["fields"]}
    forwarded = {"_line", *(("choices", "domain_premise") if info["kind"] == "choice" else ("log_probs",))}
    # A task that logs its inputs keeps this ID, by which their labels can be sent later.
    named = id_columns(table.sample, [own for own in table.columns if own not in columns.values()])
    id_column = table.chosen.get("id") or (named[0] if len(named) == 1 else None)

    def as_input(record: Record) -> Record:
        if not columns and record.keys() <= forwarded:
            return record
        texts = {field: scalar_to_text(record[own]) for field, own in columns.items() if own in record}
        if id_column and isinstance(own := record.get(id_column), str | int | float) and own != "":
            texts["id"] = scalar_to_text(own)
        return texts | {key: record[key] for key in forwarded if key in record}

    def predict_batch(records: list[Record]) -> tuple[list[Record], Predictions]:
        inputs = list(map(as_input, records))
        return records, client.predict(info["task_id"], inputs, batch_rows=len(inputs), **settings)

    def answers() -> Results:
        waiting: deque[Future[tuple[list[Record], Predictions]]] = deque()
        with ThreadPoolExecutor(parallel) as pool:
            for records in source:
                waiting.append(pool.submit(predict_batch, records))
                if len(waiting) == parallel:
                    yield waiting.popleft().result()
            yield from (each.result() for each in waiting)

    # With no thread, an interrupt does not wait for the request under way.
    return answers() if parallel > 1 else map(predict_batch, source)
