"""Saves rows as files, and reads them back."""

import csv
import io
import zipfile

import openpyxl

from quadcal.files.reader import open_table
from quadcal.files.reading import ReadOptions
from quadcal.limits import DEFAULT_LIMITS


def table(lines, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(lines)
    return file.getvalue()


def workbook(merged=(), **sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, lines in sheets.items():
        sheet = book.create_sheet(name)
        for line in lines:
            sheet.append(line)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(file)
    return file.getvalue()


def zipped(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def opened(content, limits=DEFAULT_LIMITS, **options):
    file = io.BytesIO(content if isinstance(content, bytes) else content.encode())
    return open_table(file, ReadOptions(**{"whole": True} | options), limits)


def read(content, **options):
    """Return the rows as an upload gets them, and the codes of the warnings."""
    found = opened(content, **options)
    rows = [{key: value for key, value in row.items() if key != "_line"} for row in found.examples()]
    return rows, [notice.code for notice in found.notices()]


def texts(content, **options):
    """Yield the texts that `quadcal predict` would send to a task with one field."""
    found = opened(content, fields=["text"], labelled=False, whole=False, **options)
    return (record[found.chosen["text"]] for record in found.records)
