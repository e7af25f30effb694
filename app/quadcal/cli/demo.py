"""`quadcal demo`: the whole job on the bundled sample, over HTTP."""

import tempfile
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from quadcal.errors import Unavailable
from quadcal.settings import ModelSettings

if TYPE_CHECKING:
    import httpx

_ESTIMATE_ROWS = 100
_ROWS_PER_REQUEST = 20
_NEW_TICKETS = [
    "You took the money twice and I only have one subscription",
    "Tracking has said 'label created' for nine days",
    "The doorbell reboots whenever someone presses it",
    "My former business partner can still sign in. Please remove him",
    "Whisk two eggs with sugar, fold in the flour and bake for 25 minutes",
]


def demo(settings: ModelSettings) -> None:
    """Start the service, fit it on 100 sample tickets, and measure it on 100 others."""
    from quadcal.cli.launch import as_flags, launch
    from quadcal.cli.progress import progress_bar
    from quadcal.datasets import SAMPLE
    from quadcal.datasets.files import read_examples

    lines = SAMPLE.read_bytes().splitlines(keepends=True)
    upload = b"".join(lines[: 1 + _ESTIMATE_ROWS])
    held_out = read_examples(b"".join(lines))[_ESTIMATE_ROWS:]
    print(f"The sample is {len(lines) - 1} support tickets, written and labelled by a language model.")
    print(f"The model is {settings.model}; a first run downloads it.\n", flush=True)
    with ExitStack() as stack:
        store = stack.enter_context(tempfile.TemporaryDirectory())
        with progress_bar("Starting the service"):
            client = stack.enter_context(launch("serve", "--store", store, *as_flags(settings))).client
        with progress_bar(f"Uploading {_ESTIMATE_ROWS} tickets, fitting quadcal"):
            fits = [
                _post(
                    client, "/calibrators", data={"task_id": "demo"}, files={"file": ("tickets.csv", upload)}
                )
            ]
        with progress_bar("Refitting with auto"):
            fits.append(_post(client, "/calibrators/demo/refit", json={"method": "auto"}))
        predictions: list[list[Any]] = [[] for _ in fits]
        with progress_bar(
            f"Predicting {len(held_out)} other tickets with each", len(fits) * len(held_out)
        ) as bar:
            for fit, own in zip(fits, predictions):
                for start in range(0, len(held_out), _ROWS_PER_REQUEST):
                    inputs = [row["text"] for row in held_out[start : start + _ROWS_PER_REQUEST]]
                    own += _predict(client, inputs, fit["version"])
                    bar.advance(len(inputs))
        new = _predict(client, _NEW_TICKETS, fits[-1]["version"])
    _show([row["label"] for row in held_out], fits, predictions, new)


def _predict(client: "httpx.Client", inputs: list[str], version: int) -> list[Any]:
    body = {"task_id": "demo", "version": version, "inputs": inputs, "raw": True}
    return _post(client, "/predict", json=body)["predictions"]


def _post(client: "httpx.Client", path: str, **body: Any) -> Any:
    response = client.post(path, **body)
    if response.is_error:
        raise Unavailable("demo_failed", response.json()["detail"])
    return response.json()


def _show(truth: list[str], fits: list[Any], predictions: list[list[Any]], new: list[Any]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    def line(name: str, answers: list[Any], reported: dict[str, float]) -> list[str]:
        accuracy = sum(answer["label"] == label for answer, label in zip(answers, truth)) / len(truth)
        return [name, f"{accuracy:.0%}", "{value:.0%} ({low:.0%} to {high:.0%})".format(**reported)]

    accuracies = Table("", "Held-out accuracy", "The fit's own estimate", box=box.SIMPLE_HEAD)
    accuracies.add_row(
        *line("raw model", [p["raw"] for p in predictions[0]], fits[0]["report"]["raw_accuracy"])
    )
    for fit, own in zip(fits, predictions):
        accuracies.add_row(*line(fit["method"], own, fit["report"]["accuracy"]))
    examples = Table("New ticket", "Raw model", "auto", box=box.SIMPLE_HEAD)
    for text, p in zip(_NEW_TICKETS, new):
        raw = f"{p['raw']['label']} {max(p['raw']['probabilities'].values()):.0%}"
        examples.add_row(
            text, raw, f"{p['label']} {p['confidence']:.0%}" + (", atypical" if p["atypical"] else "")
        )
    for column in examples.columns[1:]:
        column.no_wrap = True
    Console(highlight=False).print(
        accuracies, examples, "To keep the service running: quadcal serve (or make serve)"
    )
