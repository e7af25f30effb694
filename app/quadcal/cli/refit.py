"""Implements `quadcal refit`, which changes one task or prepares every task for a new model."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Annotated

import typer

from quadcal.actor import set_note
from quadcal.cli.connecting import RemoteSettings, connect
from quadcal.cli.options import (
    AsJson,
    History,
    LabelledFileSettings,
    NoActivate,
    Note,
    OutOfScope,
    Version,
    flag,
    given,
    on_command_line,
    read_config,
    repeated,
    training_files,
)
from quadcal.cli.tasks import show_fit
from quadcal.errors import InvalidInput, QuadCalError, listed, quoted
from quadcal.settings import ModelSettings, StoreSettings, WorkerSettings

# These flags ask for a change to one task. Their environment variables do not, because a variable that was
# set for another command must not turn a change of model into something else.
_CHANGES = (
    *("method", "feedback", "trim", "clean", "rename", "drop", "examples", "history", "out_of_scope", "pool"),
    *("config", "version", "no_student", "no_activate", "url", "json"),
)


def refit(
    context: typer.Context,
    reading: LabelledFileSettings,
    remote: RemoteSettings,
    storage: StoreSettings,
    model: ModelSettings,
    worker: WorkerSettings,
    tasks: Annotated[
        list[str] | None,
        typer.Argument(help="The task to change. For a new model, the default is all.", show_default=False),
    ] = None,
    method: Annotated[
        str | None, flag("method", "Switch to this method, such as auto. Default: the version's own.")
    ] = None,
    feedback: Annotated[bool, flag("feedback", "Add the task's feedback to its examples.")] = False,
    rename: Annotated[
        list[str] | None,
        repeated("rename", "Rename a label. Labels that get one name are merged.", metavar="OLD=NEW"),
    ] = None,
    drop: Annotated[
        list[str] | None,
        repeated("drop", "Drop a label. Its examples stay, out of scope, until it is dropped again."),
    ] = None,
    examples: Annotated[
        str | None,
        flag(
            "examples",
            "More labelled rows, which may bring new labels; - for standard input.",
            metavar="FILE",
        ),
    ] = None,
    history: History = None,
    out_of_scope: OutOfScope = None,
    pool: Annotated[bool, flag("pool", "Let novelty learn from the task's pool.")] = False,
    trim: Annotated[bool, flag("trim", "Turn on the trimming of texts.")] = False,
    clean: Annotated[bool, flag("clean", "Turn on the cleaning of HTML and mail.")] = False,
    no_student: Annotated[bool, flag("no-student", "Do not keep the version's student.")] = False,
    config: Annotated[
        str | None, flag("config", "Other keys of the refit request: JSON, or a file of it.")
    ] = None,
    version: Version = None,
    no_activate: NoActivate = False,
    note: Note = None,
    json: AsJson = False,
) -> None:
    """Fit a task again from its stored examples, with other labels, more rows or another --method.

    With no such flag, it prepares tasks for the model that --model or --worker-url names.
    """
    files = training_files(examples, history)
    if not files and (unused := on_command_line(context, *vars(reading))):
        detail = (
            f"--{unused[0].replace('_', '-')} applies to the file of --examples or --history, so give one."
        )
        raise InvalidInput("invalid_settings", detail)
    if not on_command_line(context, *_CHANGES):
        set_note(note)
        return _prepare_for_model(storage, model, worker, tasks)
    if not tasks or len(tasks) > 1:
        detail = "Name one task to change, as in: quadcal refit tickets --method auto."
        raise InvalidInput("invalid_settings", detail)
    settings = read_config(config) | given(
        method=method,
        note=note,
        version=version,
        feedback=feedback or None,
        out_of_scope=out_of_scope,
        pool=pool or None,
        prompt=given(trim=trim or None, clean=clean or None) or None,
        student=False if no_student else None,
        activate=False if no_activate else None,
    )
    settings |= given(**vars(reading)) if files else {}
    if (rename or drop) and "relabel" in settings:
        raise InvalidInput("invalid_settings", "Give --rename and --drop, or relabel in --config, not both.")
    task_id = tasks[0]
    with connect(remote, storage, model, worker, (task_id, version), run_jobs=True) as client:

        @cache
        def labels() -> list[str]:
            info = client.get(task_id, settings.get("version"))
            return [*info["labels"], *info.get("out_of_scope", ())]

        settings |= given(relabel=_relabel(rename or [], drop or [], labels) or None)
        job = client.start_refit(task_id, **files, **settings)
        return show_fit(client, job["id"], json)


def _relabel(
    renames: Sequence[str], drops: Sequence[str], labels: Callable[[], list[str]]
) -> dict[str, str | None]:
    """Return the request's `relabel`."""
    changes: dict[str, str | None] = {}
    for old, new in [*(_split_rename(each, labels) for each in renames), *((each, None) for each in drops)]:
        if changes.setdefault(old, new) != new:
            detail = f"--rename and --drop change {quoted(old)} in two ways."
            raise InvalidInput("invalid_settings", detail, hint="Name each label once.")
    return changes


def _split_rename(rename: str, labels: Callable[[], list[str]]) -> tuple[str, str]:
    """Split OLD=NEW. If it has several equals signs, the task's labels show which one is meant."""
    splits = [(rename[:at], rename[at + 1 :]) for at, sign in enumerate(rename) if sign == "="]
    found = [split for split in splits if len(splits) == 1 or split[0] in labels()]
    if len(found) == 1:
        return found[0]
    if found:
        olds = listed(quoted(old) for old, _ in found)
        problem = f'could rename any of {olds}. Give "relabel" in --config instead'
    elif splits:
        problem = f"does not begin with one of the labels, which are {listed(map(quoted, labels()), 30)}"
    else:
        problem = "must be like OLD=NEW"
    raise InvalidInput("invalid_settings", f"--rename {quoted(rename)} {problem}.")


def _prepare_for_model(
    storage: StoreSettings, model: ModelSettings, worker: WorkerSettings, tasks: list[str] | None
) -> None:
    """Fit each task's active version on a new model too, before that model takes traffic."""
    from quadcal.backends.registry import open_scorer
    from quadcal.cli.progress import progress_bar
    from quadcal.service.service import Service
    from quadcal.service.upgrade import prepare_for_model
    from quadcal.store.opening import open_store, stored_tasks

    store = open_store(storage.store, create=False)
    task_ids = stored_tasks(store, tasks)
    if (scorer := open_scorer(model, worker)) is None:
        raise InvalidInput("invalid_settings", "Name the new model with --worker-url or --model.")
    print(f"The model is {scorer.identity()}.", flush=True)
    service, failed = Service(store, scorer), 0
    with progress_bar("Refitting", len(task_ids)) as bar:
        for task_id in task_ids:
            try:
                print(f"{task_id}: {prepare_for_model(service, task_id)}", flush=True)
            except QuadCalError as error:
                print(f"{task_id}: FAILED. {error}", flush=True)
                failed += 1
            bar.advance()
    if failed:
        raise InvalidInput("refit_failed", f"{failed} of {len(task_ids)} tasks would not work on this model.")
