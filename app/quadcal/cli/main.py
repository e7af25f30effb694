"""The `quadcal` command."""

import sys

import typer

from quadcal.cli.bench import bench
from quadcal.cli.demo import demo
from quadcal.cli.options import expanded
from quadcal.cli.servers import serve, worker
from quadcal.cli.upkeep import prune, refit
from quadcal.errors import QuadCalError

app = typer.Typer(
    help="Turn a language model and about 100 labelled examples into a calibrated classifier.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo, serve, worker, refit, prune, bench):
    app.command()(expanded(command))


def main() -> None:
    try:
        app(prog_name="quadcal")
    except QuadCalError as error:
        sys.exit(f"Error: {error.detail}")
