"""Implements `quadcal label`."""

import sys
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, cast

from quadcal.cli.connecting import RemoteSettings, command_line, connect
from quadcal.cli.label_saving import Saver, names_in
from quadcal.cli.options import TaskId, flag
from quadcal.errors import Forbidden, InvalidInput, NotFound, listed, quoted
from quadcal.settings import ModelSettings, StoreSettings, WorkerSettings

if TYPE_CHECKING:
    from quadcal.answers import Calibrator
    from quadcal.client import Client

_HELP = (
    "Type a label's number or part of its name. An empty line skips, - is none of these, < undoes and . ends."
)
_BATCH, _LABELS_PER_DRAFT = 10, 20
# The server keeps a text from other people for ten minutes. After that, one of them may have labelled it.
_RESERVED_S = 540


def label(
    task_id: TaskId,
    remote: RemoteSettings,
    storage: StoreSettings,
    model: ModelSettings,
    worker: WorkerSettings,
    count: Annotated[int | None, flag("count", "End after this many labels.", min=1)] = None,
    promote: Annotated[bool, flag("promote", "Activate the version that learns from the labels.")] = False,
) -> None:
    """Label texts of the task's pool one by one, and fit a draft version on them."""
    from quadcal.cli import printing, reports

    with (
        connect(remote, storage, model, worker, (task_id, None), run_jobs=True) as client,
        ThreadPoolExecutor(2) as threads,
    ):
        # A label key can neither see a whole version nor fit a draft.
        may_fit = client.key()["role"] == "admin" or promote
        info = client.get(task_id) if may_fit else cast("Calibrator", client.interface(task_id))
        (session := _Session(client, info, threads, may_fit)).run(count)
        if not may_fit:
            return print("Your labels are saved. The task's owner can now refit it with them.")
        if (draft := session.finish()) is None:
            return print("There are no new labels to learn from.")
        # The draft may replace only the version that it was made from.
        version, parent = draft["version"], session.parent
        shown = client.activate(task_id, version, expected=parent) if promote else draft
    printing.show(shown, False, reports.calibrator)
    if not promote:
        words = ["activate", task_id, str(version), "--expected", str(parent)]
        print("To promote it, run: " + command_line(words, remote, storage))
    return None


class _Session:
    """Asks for labels, and saves each at once. The next texts and the drafts are made in the background."""

    def __init__(
        self, client: "Client", info: "Calibrator", threads: ThreadPoolExecutor, may_fit: bool
    ) -> None:
        self._may_fit = may_fit
        self._client, self._info, self._threads, self._task_id = client, info, threads, info["task_id"]
        self._several = info["kind"] == "multilabel"
        self._saver, self.parent = Saver(client, info), info["version"]
        self._waiting: deque[dict[str, Any]] = deque()
        self._seen: list[dict[str, str]] = []
        self._done: list[tuple[dict[str, Any], str]] = []
        self._fetch: Future[list[dict[str, Any]]] | None = None
        self._draft: Future[Calibrator | None] | None = None

    def run(self, count: int | None) -> None:
        from quadcal.cli import printing

        described = self._info.get("descriptions", {})
        # Beside a label that is itself a number, another number would mislead.
        is_numbered = not any(name.isdecimal() for name in self._info["labels"])
        rows = [
            [number if is_numbered else "", name, described.get(name, "")]
            for number, name in enumerate(self._info["labels"], 1)
        ]
        help = _HELP + " Separate several with commas." * self._several
        printing.show([printing.table(["", "Label", "Description"], rows), help], False, iter)
        while len(self._done) != count and (item := self._next()):
            guess = "" if item["guess"] is None else f"\nGuess: {printing.labels(item['guess'])}"
            print(
                printing.plain(f"\n[{len(self._done) + 1}] " + "\n".join(item["fields"].values()) + guess),
                end="\n> ",
                flush=True,
            )
            try:
                typed = (sys.stdin.readline() or ".").strip()
            except KeyboardInterrupt:
                break
            if typed == ".":
                break
            self._act(item, typed)
        print()

    def finish(self) -> "Calibrator | None":
        from quadcal.cli.progress import progress_bar

        with progress_bar("Fitting"):
            if self._draft:
                self._draft.exception()  # The last draft takes over what this one has scored.
            return self._refit()

    def _next(self) -> dict[str, Any] | None:
        for _ in range(3):
            for stale in [item for item in self._waiting if item["until"] < time.time()]:
                self._waiting.remove(stale)
                self._seen.remove(stale["fields"])
            if self._fetch is None and len(self._waiting) <= _BATCH // 2:
                self._fetch = self._threads.submit(self._more_texts)
            if self._fetch and (self._fetch.done() or not self._waiting):
                items, self._fetch = self._fetch.result(), None
                new = [
                    own for own in items if own["fields"] not in self._seen and own["until"] >= time.time()
                ]
                self._waiting += new
                self._seen += [item["fields"] for item in new]
            if self._waiting:
                return self._waiting.popleft()
        print("\nThe pool has no more texts to label. Add some with quadcal pool.")
        return None

    def _more_texts(self) -> list[dict[str, Any]]:
        """Return texts with the time `until` which each may be shown, and guesses in the labels shown."""
        until, answer = time.time() + _RESERVED_S, self._client.to_label(self._task_id, count=_BATCH)
        source: Calibrator | None = self._info if answer["version"] == self._info["version"] else None
        with suppress(NotFound, Forbidden):
            source = source or self._client.get(self._task_id, answer["version"])

        def translated(guess: Any) -> str | list[str] | None:
            if guess is None or source is None or source is self._info:
                return guess if source else None
            names = names_in(self._info, source, guess if self._several else [guess])
            return names if self._several or not names else names[0]

        return [item | {"until": until, "guess": translated(item["guess"])} for item in answer["items"]]

    def _act(self, item: dict[str, Any], typed: str) -> None:
        from quadcal.cli.printing import plain

        if typed == "<":
            self._waiting.appendleft(item)
            self._undo()
        elif typed:
            try:
                self._save(item, typed)
            except InvalidInput as error:
                print(plain(error))
                self._waiting.appendleft(item)

    def _save(self, item: dict[str, Any], typed: str) -> None:
        from quadcal.cli import printing

        parts = (
            []
            if typed == "-"
            else typed.split(",")
            if self._several and typed not in self._info["labels"]
            else [typed]
        )
        names = [_find(part.strip(), self._info["labels"]) for part in parts]
        row, warnings = self._saver.save(item, names)
        for own in warnings:
            if own["code"] == "labels_disagree":
                [earlier] = own["params"]["earlier"].values()
                said = printing.labels(earlier if self._several else earlier[0])
                print(printing.plain(f"Someone labelled this text {said} before. Your answer replaces that."))
        self._done.append((item, row))
        if len(self._done) % _LABELS_PER_DRAFT == 0 and (self._draft is None or self._draft.done()):
            self._draft = self._threads.submit(self._refit)

    def _undo(self) -> None:
        if not self._done:
            return print("There is nothing to undo.")
        item, row = self._done.pop()
        self._waiting.appendleft(item | {"until": time.time() + _RESERVED_S})
        with suppress(NotFound):  # Someone else has removed it.
            self._client.remove_feedback(self._task_id, row)
        return None

    def _refit(self) -> "Calibrator | None":
        if not (self._may_fit and (status := self._client.feedback_status(self._task_id))["pending"]):
            return None
        self.parent = status["version"]
        return self._client.refit(self._task_id, version=self.parent, feedback=True, draft=True)


def _find(typed: str, labels: list[str]) -> str:
    """Return the label that has this name or number, or the only one that begins with or holds this text."""
    wanted = typed.casefold()
    numbered = [
        name
        for number, name in enumerate(labels, 1)
        if str(number) == typed and not any(map(str.isdecimal, labels))
    ]
    for found in (
        [name for name in labels if name == typed],
        numbered,
        [name for name in labels if name.casefold() == wanted],
        [name for name in labels if name.casefold().startswith(wanted)],
        [name for name in labels if wanted in name.casefold()],
    ):
        if len(found) == 1:
            return found[0]
        if found:
            raise InvalidInput("unknown_label", f"{quoted(typed)} could be {listed(map(quoted, found))}.")
    raise InvalidInput("unknown_label", f"No label matches {quoted(typed)}.")
