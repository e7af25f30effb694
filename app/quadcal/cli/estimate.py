"""Implements `quadcal estimate`, which streams a file of any size."""

import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from quadcal.cli.connecting import RemoteSettings, connect
from quadcal.cli.options import AsJson, File, LabelledFileSettings, TaskId, Version, file_source, flag, given
from quadcal.cli.predict import open_input, read_options
from quadcal.errors import InvalidInput
from quadcal.settings import ModelSettings, StoreSettings, WorkerSettings

if TYPE_CHECKING:
    from quadcal.cli.printing import Parts

_ASSUMPTIONS = {
    "random_sample": "This assumes that {n_labelled:,} labelled rows are a random sample of this batch. "
    "They are worth {labels_worth:,} labels counted alone, and about {labels_to_halve:,} more would halve "
    "the intervals.",
    "share_shift": "This assumes that the batch differs from the task's examples only in its labels' shares.",
}


def estimate(
    task_id: TaskId,
    file: File,
    reading: LabelledFileSettings,
    remote: RemoteSettings,
    storage: StoreSettings,
    model: ModelSettings,
    worker: WorkerSettings,
    examples: Annotated[
        str | None, flag("examples", "Labelled rows, drawn from this batch at random.", metavar="FILE")
    ] = None,
    same_traffic: Annotated[
        bool, flag("same-traffic", "The task's own random rows are a sample of this batch.")
    ] = False,
    by: Annotated[str | None, flag("by", "Estimate each value of this column too.", metavar="COLUMN")] = None,
    version: Version = None,
    json: AsJson = False,
) -> None:
    """Estimate each label's true share of a file's rows, with a 95% interval."""
    from quadcal.cli import printing
    from quadcal.cli.progress import progress_bar
    from quadcal.files.reader import open_table

    if examples and (same_traffic or examples == file == "-"):
        detail = "--examples needs a file of its own, and cannot go with --same-traffic."
        raise InvalidInput("invalid_settings", detail)
    with open_input(file) as source, connect(remote, storage, model, worker, (task_id, version)) as client:
        info = client.interface(task_id, version)
        table = open_table(source, replace(read_options(reading, info, file), by=by))
        sent = {*info["fields"], "log_probs", "_line", table.by_key}
        rows = ({key: own for key, own in row.items() if key in sent} for row in table.rows())
        settings = given(by=table.by_key, version=info["version"], same_traffic=same_traffic)
        if examples:
            settings |= given(label_column=reading.label_column, label_separator=reading.label_separator)
        with progress_bar("Estimating"):
            result = client.estimate(task_id, rows, file_source(examples) if examples else None, **settings)
    printing.show(result, json, _described)
    for notice in table.notices():
        print(f"Warning: {printing.plain(notice)}", file=sys.stderr)


def _described(result: Any) -> "Parts":
    from quadcal.cli import printing

    def cells(part: Any) -> list[str]:
        shares = ["{value:.1%} ({low:.1%} to {high:.1%})".format(**own) for own in part["shares"].values()]
        return shares + (
            ["{value:.2f} ({low:.2f} to {high:.2f})".format(**part["mean"])] if "mean" in part else []
        )

    parts = {f"All {result['n_rows']:,} rows": result}
    parts |= {
        f"{name or '(blank)'}, {own['n_rows']:,}": own for name, own in result.get("slices", {}).items()
    }
    names = [*result["shares"], *["Mean"] * ("mean" in result)]
    if len(parts) == 1:
        yield printing.table(
            ["Label", f"{next(iter(parts))} (95% interval)"], list(zip(names, cells(result)))
        )
    else:
        yield printing.table(["", *names], [[name, *cells(own)] for name, own in parts.items()])
    yield _ASSUMPTIONS[result["assumes"]].format(**result)
    if any(own["assumes"] != result["assumes"] for own in parts.values()):
        yield "A slice with few labelled rows is assumed to differ from the examples only in its shares."
    yield from printing.warnings(result)
