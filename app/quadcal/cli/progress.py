"""Progress on standard error: a bar on a terminal, and a line for each stage elsewhere."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


class Bar:
    def __init__(self, progress: Progress, description: str, total: float | None) -> None:
        self._progress = progress
        self._task = progress.add_task(description, total=total)

    def advance(self, steps: float = 1) -> None:
        self._progress.advance(self._task, steps)

    def describe(self, description: str) -> None:
        [task] = self._progress.tasks
        if description != task.description and not self._progress.console.is_terminal:
            self._progress.console.print(f"{task.percentage:3.0f}% {description}", markup=False)
        self._progress.update(self._task, description=description)

    def finish(self, description: str) -> None:
        self._progress.update(self._task, description=description, total=1, completed=1)


@contextmanager
def progress_bar(description: str, total: float | None = None) -> Iterator[Bar]:
    """With no `total`, the bar only shows that time is passing."""
    columns = (
        TextColumn("{task.description:<44}", markup=False),
        BarColumn(20),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True)) as progress:
        bar = Bar(progress, description, total)
        yield bar
        bar.finish(description)
