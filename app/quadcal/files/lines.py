"""Defines `Line`, one row of a table's cells, and the limits on how many there may be."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from quadcal.files.reading import ReadOptions, check_width
from quadcal.limits import Limits

# The header is looked for among this many rows, and in this many of their cells.
HEAD_ROWS, HEAD_CELLS = 30, 500


class Line(NamedTuple):
    number: int
    cells: list[str]
    after_gap: bool = False  # A blank line comes before it.

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""

    def count_names(self, options: ReadOptions) -> int:
        """Return how many cells are expected or usual names of columns."""
        cells = self.cells[:HEAD_CELLS]
        # A header has `y` once at most. In a row of Y and N, it means yes.
        others = [cell for cell in cells if cell.strip() not in ("y", "Y")]
        return sum(map(options.recognises, others if len(cells) - len(others) > 1 else cells))


def non_blank(lines: Iterable[Line], limits: Limits) -> Iterator[Line]:
    """Yield the lines that hold something, and stop as soon as the table has too many cells."""
    width, gap = 1, False
    for count, line in enumerate(lines, start=1):
        width = max(width, len(line.cells))
        limits.check_values(count * width, "The file")
        check_width(width)
        if filled := any(map(str.strip, line.cells)):
            yield line._replace(after_gap=True) if gap else line
        gap = not filled
