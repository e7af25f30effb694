import subprocess
import sys

import pytest
import typer

from quadcal.cli.main import app
from tests.cli.calls import line_with


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)


def test_help_imports_nothing_heavy():
    result = python("-X", "importtime", "-m", "quadcal", "--help")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "serve" in result.stdout
    assert "typer" in imported
    assert not imported & {"torch", "sklearn", "fastapi", "numpy"}


def test_every_flag_is_an_environment_variable():
    flags = [
        flag
        for command in typer.main.get_command(app).commands.values()
        for flag in command.params
        if flag.param_type_name == "option"
    ]
    assert flags
    assert [flag.envvar for flag in flags] == ["QUADCAL_" + flag.name.upper() for flag in flags]


@pytest.mark.parametrize(
    "flags", [["--store", "gs://bucket"], ["--backend", "other"], ["--worker-url", "localhost:8001"]]
)
def test_a_bad_flag_is_one_line_that_names_it(flags, tmp_path):
    result = python("-m", "quadcal", "serve", "--store", str(tmp_path), *flags)
    [line] = result.stderr.splitlines()
    assert (result.returncode, line.startswith(f"Error: {flags[0]} must be")) == (1, True)


def test_the_demo(model_folder, encoder_folder):
    result = python("-m", "quadcal", "demo", "--model", model_folder, "--encoder", encoder_folder)
    assert result.returncode == 0, result.stderr
    for expected in ("labelled by a language model", "Held-out accuracy", "Whisk"):
        assert expected in result.stdout
    for name in ("raw model", "quadcal", "auto"):
        assert "%" in line_with(name, result.stdout)
