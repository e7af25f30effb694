"""Runs the `quadcal` command in the test's own process, which saves starting Python for each call."""

import csv
import io
import sys

from quadcal.cli.main import main


class Shell:
    """A call returns standard output if it should succeed, and otherwise standard error."""

    def __init__(self, capfd, monkeypatch, folder):
        self.capfd, self.monkeypatch, self.input = capfd, monkeypatch, folder / "stdin"
        self.output = self.errors = ""

    def __call__(self, *arguments, given="", status=0):
        self.input.write_text(given)
        self.capfd.readouterr()
        with self.input.open() as stdin, self.monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["quadcal", *map(str, arguments)])
            patch.setattr(sys, "stdin", stdin)
            patch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")
            try:
                code = main()
            except SystemExit as end:
                code = end.code
        self.output, self.errors = self.capfd.readouterr()
        if isinstance(code, str):  # Python prints such a message, and exits with 1.
            code, self.errors = 1, f"{self.errors}{code}\n"
        assert code == status, self.errors
        return self.errors if status else self.output


def rows_of(text, **dialect):
    return list(csv.DictReader(io.StringIO(text), **dialect))


def line_with(start, text):
    """The words of the first line that begins so."""
    return next(" ".join(line.split()) for line in text.splitlines() if line.strip().startswith(start))
