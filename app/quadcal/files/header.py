"""Finds a table's header among its first lines, and the further header rows that survey tools write."""

import re
from collections import Counter

from quadcal.errors import InvalidInput, Notice, quoted
from quadcal.files.lines import HEAD_CELLS, HEAD_ROWS, Line
from quadcal.files.reading import Reading, ReadOptions, is_unnamed, placeholder
from quadcal.task.column_names import names_companion, names_label_list, names_metadata, names_text, plain
from quadcal.task.free_text import count_words, is_code
from quadcal.task.labels import label_parts

_MAX_EXTRA_ROWS = 2
_COMPARED_ROWS = 200
# Survey tools and typed exports put these under the names.
_SUBHEADING = re.compile(r"(open ended )?response|other \(please specify\)|string|varchar|integer|datetime")


def find_header(lines: list[Line], reading: Reading) -> tuple[list[str], list[Line]]:
    """Return the columns' names, blank where there are none, and the lines below the header."""
    start = _start(lines, reading.options)
    first, *body = lines[start:]
    for line in lines[:start]:
        skip(line, "above the table", reading)
    if _is_data(first, body, reading.options):
        width = Counter(len(line.cells) for line in lines[start:]).most_common(1)[0][0]
        detail = f"The file has no header, so line {first.number} is a row too, and the columns are called"
        reading.warn(Notice("no_header", f"{detail} {placeholder(0)}, {placeholder(1)} and so on."))
        return [""] * width, lines[start:]
    header = [cell.strip() for cell in first.cells]
    if any(map(is_sentence, header[:HEAD_CELLS])) and not any(map(_is_usual, header[:HEAD_CELLS])):
        detail = f"Line {first.number} was taken for the header, although it reads like a row."
        hint = "If it is one, name the columns as column_1, column_2 and so on."
        reading.warn(Notice("lines_skipped", detail, hint))
    if body and all(re.fullmatch(r"\s*:?-{3,}:?\s*", cell) for cell in body[0].filled):
        skip(body.pop(0), "that only draw a rule", reading)
    # R writes no name over its row numbers.
    if body and all(len(line.filled) == len(header) + 1 and line.cells[0].isdecimal() for line in body):
        header.insert(0, "")
    extra = _count_extra_rows(header, body)
    for line in body[:extra]:
        skip(line, "that continue the header", reading)
        header += [""] * (len(line.cells) - len(header))
    return header, body[extra:]


def distinct_names(header: list[str], options: ReadOptions) -> list[str]:
    """Name every column. A name that comes again is numbered, unless it is one that must be read."""
    counts: Counter[str] = Counter()
    names: dict[str, None] = {}
    for position, cell in enumerate(header):
        base = name = cell or placeholder(position)
        while name in names or name == "_line":
            if plain(name) in options.required:
                detail = f"The header has the column {quoted(name)} more than once."
                raise InvalidInput("invalid_file", detail, hint="Rename one.")
            counts[base] += 1
            name = f"{base} ({counts[base] + 1})"
        names[name] = None
    return list(names)


def skip(line: Line, why: str, reading: Reading) -> None:
    """Record that a line was not taken for a row."""
    place = f"{line.number} ({quoted(' '.join(line.filled), 40)})"
    reading.warn(Notice("lines_skipped", f"Skipped lines {why}: {{}}."), place)


def folded(cells: list[str]) -> list[str]:
    """Return the filled cells in a form that is equal for a header and its repeats."""
    return [cell.strip(" \t\ufeff").lower() for cell in cells if cell.strip()]


def repeats(line: Line, header: list[str]) -> bool:
    """Return whether a line repeats a header, which has been `folded`."""
    first = next(filter(str.strip, line.cells), "")
    return folded([first]) == header[:1] and folded(line.cells) == header


def is_sentence(cell: str) -> bool:
    """Return whether a cell reads like a row's text, and not like a name or a survey's question."""
    return count_words(cell) > 4 and not cell.rstrip().endswith((":", "?", "\uff1f"))


def _is_usual(name: str) -> bool:
    return names_text(name) or names_label_list(name) or names_metadata(name)


def _start(lines: list[Line], options: ReadOptions) -> int:
    """Return where the table begins. Possible examples are passed over only for a sure header."""
    head = lines[:HEAD_ROWS]
    counts = [len(line.filled) for line in head]
    wide = sum(count > 1 for count in counts) > len(head) / 2

    def merit(place: int) -> tuple[int, int]:
        line = head[place]
        if wide and counts[place] == 1:  # This is a title.
            return 0, 0
        expected = sum(map(options.expects, line.cells[:HEAD_CELLS]))
        # Below several full rows, words such as "Question" are values.
        below_rows = sum(count >= counts[place] > 2 for count in counts[:place]) > _MAX_EXTRA_ROWS
        return (0, 0) if below_rows and expected < 2 else (expected, min(line.count_names(options), 2))

    best = max(range(len(head)), key=merit)
    sure = merit(best)[1] >= (1 if best == 0 or head[best].after_gap else 2)
    if sure and not _is_data(head[best], lines[best + 1 :], options):
        return best
    width = Counter(counts).most_common(1)[0][0]
    # Above a wide table, a line of two cells is a caption such as "Exported, 3 March".
    return next(place for place, count in enumerate(counts) if count >= (3 if width > 4 else min(width, 2)))


def _is_data(first: Line, body: list[Line], options: ReadOptions) -> bool:
    """Return whether the first line is a row, so that the table has no header."""
    given = [*options.text_columns, *options.label_columns]
    if given and all(map(is_unnamed, given)):
        return not set(given) & set(first.cells) and not _has_unnamed(first, given, options)
    same = folded(first.cells)
    others = [line for line in body if not repeats(line, same)]
    cells = {place: cell for place, cell in enumerate(first.cells[:HEAD_CELLS]) if cell.strip()}
    usual = (place for place, cell in cells.items() if options.recognises(cell) or names_companion(cell))
    if not all(_recurs(cells[place], place, others) for place in usual):
        return False
    recurring = {
        place
        for place, cell in cells.items()
        if _recurs(cell, place, others) or (len(cells) > 1 and _lists_labels(cell, place, others))
    }
    names = [cell for place, cell in cells.items() if place not in recurring]
    # A header's cells do not come again in their own columns, as a label does.
    if recurring or (options.remembered and all(map(is_unnamed, options.remembered_names.values()))):
        return not any(map(names_metadata, names)) or len(recurring) == len(cells) or len(cells) == 2
    if all(len(line.filled) == 1 for line in [first, *others]):
        return True  # An unknown name and a text cannot be told apart, and no text may be lost.
    numbered = [cell.strip() for cell in first.cells] == list(map(str, range(len(first.cells))))
    codes = [place for place in _code_columns(others) if is_code(first.cell(place))]
    return bool(codes) and not numbered and any(count_words(cell) > 1 for cell in names)


def _has_unnamed(first: Line, given: list[str], options: ReadOptions) -> bool:
    """Return whether the placeholders stand for blank cells of a header that names its other columns."""
    blank = {placeholder(place) for place, cell in enumerate(first.cells[:HEAD_CELLS]) if not cell.strip()}
    return bool(blank & set(given)) and first.count_names(options) > 0


def _count_extra_rows(header: list[str], body: list[Line]) -> int:
    for place, line in enumerate(body[:_MAX_EXTRA_ROWS]):
        if any(
            cell.startswith('{"ImportId"') for cell in line.cells
        ):  # Qualtrics ends its header with these.
            return place + 1
    count = 0
    while count < min(_MAX_EXTRA_ROWS, len(body)) and _is_heading(body[count], header, body[count + 1 :]):
        count += 1
    return count


def _is_heading(line: Line, header: list[str], below: list[Line]) -> bool:
    """Return whether a line under the header describes the columns, and is not a row."""
    cells = {place: cell for place, cell in enumerate(line.cells[:HEAD_CELLS]) if cell.strip()}
    if not cells or folded(line.cells) == folded(header):
        return False
    if "open ended response" in map(plain, cells.values()):
        return True
    recurring = {place for place, cell in cells.items() if _recurs(cell, place, below)}
    if not recurring and all(_SUBHEADING.fullmatch(plain(cell)) for cell in cells.values()):
        return len(cells) > 1 or not line.cell(0).strip()
    if sum(_squeezed(cell) == _squeezed(name) != "" for cell, name in zip(line.cells, header)) >= 2:
        return True
    categories = [place for place in cells if _is_categorical(place, below)]
    if not all(_is_checkbox(place, below) for place in recurring) or recurring == set(cells):
        return False
    if any(cells[place].rstrip().endswith(("?", "\uff1f")) for place in set(categories) - recurring):
        return True
    # Every row has a number, a date or an ID in these columns, and a heading has not.
    codes = _code_columns(below)
    if len(below) < 2 or not codes or any(is_code(line.cell(place)) for place in codes):
        return False
    return (len(codes) > 1 and codes[0] == 0) or (bool(categories) and (codes[0] == 0 or len(codes) > 1))


def _code_columns(lines: list[Line]) -> list[int]:
    lines = [line for line in lines[:HEAD_ROWS] if len(line.filled) > 1]
    width = min((len(line.cells) for line in lines), default=0)
    return [
        place for place in range(min(width, HEAD_CELLS)) if all(is_code(own.cell(place)) for own in lines)
    ]


def _values(place: int, lines: list[Line]) -> Counter[str]:
    return Counter(value for line in lines if (value := line.cell(place)[:300].strip().casefold()))


def _is_categorical(place: int, lines: list[Line]) -> bool:
    values = _values(place, lines[:_COMPARED_ROWS])
    return 0 < len(values) <= values.total() / 2 and not any(value.endswith("?") for value in values)


def _is_checkbox(place: int, lines: list[Line]) -> bool:
    """Return whether a column holds one option or nothing, so that its heading may be that option."""
    values = _values(place, lines[:_COMPARED_ROWS])
    return len(values) <= 1 and values.total() < len(lines[:_COMPARED_ROWS])


def _recurs(cell: str, place: int, lines: list[Line]) -> bool:
    value = cell.strip().casefold()
    return any(line.cell(place).strip().casefold() == value for line in lines)


def _lists_labels(cell: str, place: int, lines: list[Line]) -> bool:
    """Return whether a cell such as `a|b` shares a label with the cells of labels below it."""
    if is_sentence(cell) or is_code(cell):
        return False
    parts = set(label_parts(cell[:300]))
    below = (value for value in _values(place, lines) if any(part in value for part in parts))
    return any(parts & set(own) and max(map(count_words, own)) < 3 for own in map(label_parts, below))


def _squeezed(name: str) -> str:
    return plain(name).replace(" ", "")
