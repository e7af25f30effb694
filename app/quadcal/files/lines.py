"""Defines `Line`, one row of a table's cells, and the limits on how many there may be."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from quadcal.files.reading import Reading, ReadOptions, check_width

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


def non_blank(rows: Iterable[tuple[int, list[str]]], reading: Reading) -> Iterator[Line]:
    """Yield the numbered rows that hold something, and stop as soon as the table has too many cells."""
    count, width, gap = 0, 1, False
    for number, cells in rows:
        if filled := bool(cells) and bool("".join(cells).strip()):
            count, width = count + 1, max(width, len(cells))
            reading.check_values(count * width)
            check_width(width)
            yield Line(number, cells, gap)
        gap = not filled
