"""Implements `quadcal logging`, `quadcal live` and `quadcal events`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from quadcal.cli.connecting import RemoteSettings, connect
from quadcal.cli.options import AsJson, Note, TaskId, flag, on_command_line
from quadcal.settings import StoreSettings

if TYPE_CHECKING:
    from quadcal.answers import Event, Live, LoggingStatus
    from quadcal.cli.printing import Parts

_DAYS_SHOWN = 14


def logging(
    context: typer.Context,
    task_id: TaskId,
    remote: RemoteSettings,
    storage: StoreSettings,
    share: Annotated[
        float | None,
        flag("share", "Keep this share of the inputs, such as 0.1. 0 ends logging.", min=0, max=1),
    ] = None,
    days: Annotated[float | None, flag("days", "Keep rows without a label this long. At first: 30.")] = None,
    note: Note = None,
    json: AsJson = False,
) -> None:
    """Keep a share of a task's inputs with their IDs and answers. With no flag, show the setting."""
    from quadcal.cli import printing

    # A stray variable must not make a task keep its users' texts.
    typed = on_command_line(context, "share", "days")
    with connect(remote, storage) as client:
        if typed:
            share = share if share is not None and "share" in typed else client.logging(task_id)["share"]
            status = client.set_logging(task_id, share, days if "days" in typed else None, note=note)
        else:
            status = client.logging(task_id)
    printing.show(status, json, _setting)


def live(task_id: TaskId, remote: RemoteSettings, storage: StoreSettings, json: AsJson = False) -> None:
    """Show the accuracy of the answers that were really given, by version and by day."""
    from quadcal.cli import printing

    with connect(remote, storage) as client:
        printing.show(client.live(task_id), json, _live)


def events(task_id: TaskId, remote: RemoteSettings, storage: StoreSettings, json: AsJson = False) -> None:
    """List who changed a task and when, even after it is deleted."""
    from quadcal.cli import printing

    with connect(remote, storage) as client:
        printing.show(client.events(task_id), json, _events)


def _setting(status: "LoggingStatus") -> "Parts":
    task_id, share, days = status["task_id"], status["share"], status["days"]
    yield f"{task_id} logs {100 * share:g}% of its inputs." if share else f"{task_id} logs nothing."
    if share or status["n_rows"]:
        yield f"It holds {status['n_rows']:,} logged rows. One without a label is kept for {days:g} days."
    if share and status["is_full"]:
        yield "Warning: The pool's limits are reached, so new inputs are not kept until older ones expire."


def _live(found: "Live") -> "Parts":
    from quadcal.cli.printing import share, table, warnings

    if not found["n_rows"]:
        yield f"{found['task_id']} has no logged rows. Turn on logging with quadcal logging --share."
        return
    if not found["n_labelled"]:
        yield f"None of the {found['n_rows']:,} logged rows has a label. Send some with quadcal feedback."
        yield from warnings(found)
        return
    groups: dict[str, Any] = {"All": found} | {
        f"Version {key}": own for key, own in found["by_version"].items()
    }
    rows = (
        [
            name,
            own["n_rows"],
            own["n_labelled"],
            *map(share, (own["accuracy"], own["answered_error"], own["calibration_error"])),
        ]
        for name, own in [*groups.items(), *list(found["by_day"].items())[-_DAYS_SHOWN:]]
    )
    yield table(["", "Logged", "Labelled", "Accuracy", "Error if answered", "Calibration error"], rows)
    if (labelled := found["labelled_share"]) is not None:
        yield f"{labelled:.0%} of the recent logged rows have a label."
    yield from warnings(found)


def _events(items: list["Event"]) -> "Parts":
    from quadcal.cli.printing import table

    def details(event: "Event") -> str:
        shown = (
            (key, own)
            for key, own in event["details"].items()
            if own is not None and own is not False and own != []
        )
        return ", ".join(key.replace("_", " ") + ("" if own is True else f" {own}") for key, own in shown)

    rows = (
        [
            own["at"][:19].replace("T", " "),
            own["by"] or "-",
            own["action"],
            own["version"] or "",
            details(own),
            own["note"] or "",
        ]
        for own in items
    )
    return [table(["Time (UTC)", "By", "Action", "Version", "Details", "Note"], rows)]
