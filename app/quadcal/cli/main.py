"""Defines the `quadcal` command."""

import os
import sys
from typing import Annotated

import typer

from quadcal import __version__
from quadcal.cli import tasks
from quadcal.cli.bench import bench
from quadcal.cli.check import check
from quadcal.cli.demo import demo
from quadcal.cli.download import download
from quadcal.cli.erase import erase
from quadcal.cli.estimate import estimate
from quadcal.cli.evaluate import evaluate
from quadcal.cli.examples import examples
from quadcal.cli.feedback import feedback
from quadcal.cli.label import label
from quadcal.cli.live import events, live, logging
from quadcal.cli.options import expanded
from quadcal.cli.pool import pool
from quadcal.cli.predict import predict
from quadcal.cli.promotion import export_version, import_version
from quadcal.cli.prune import prune
from quadcal.cli.refit import refit
from quadcal.cli.servers import serve, worker
from quadcal.cli.startup import collect_seldom
from quadcal.cli.student import distill, onnx
from quadcal.cli.suggest import suggest
from quadcal.errors import QuadCalError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    demo,
    serve,
    tasks.fit,
    predict,
    evaluate,
    estimate,
    feedback,
    logging,
    live,
    pool,
    suggest,
    label,
    refit,
    examples,
    distill,
    onnx,
    export_version,
    import_version,
    tasks.list_tasks,
    tasks.show,
    tasks.activate,
    events,
    erase,
    tasks.delete,
    worker,
    check,
    download,
    prune,
    bench,
):
    app.command(command.__name__.partition("_")[0])(expanded(command))


@app.callback(invoke_without_command=True)
def root(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Turn a language model and about 100 labelled examples into a calibrated classifier.

    Every flag of a command is also an environment variable: --worker-url is QUADCAL_WORKER_URL.
    """
    if version:
        print(__version__)


def main() -> None:
    collect_seldom()
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        app(prog_name="quadcal")
    except (QuadCalError, OSError) as error:
        from quadcal.cli.printing import plain

        sys.exit(f"Error: {plain(error)}")
