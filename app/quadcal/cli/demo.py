"""Implements `quadcal demo`, which fits and predicts on the bundled sample over HTTP."""

import io
import tempfile
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from quadcal.settings import ModelSettings

if TYPE_CHECKING:
    from quadcal.client import Client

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
    import httpx

    from quadcal.cli.launch import as_flags, launch
    from quadcal.cli.progress import progress_bar
    from quadcal.client import Client
    from quadcal.datasets import SAMPLE
    from quadcal.files.reader import read_examples

    lines = SAMPLE.read_bytes().splitlines(keepends=True)
    upload = b"".join(lines[: 1 + _ESTIMATE_ROWS])
    held_out = read_examples(b"".join(lines))[_ESTIMATE_ROWS:]
    print(f"The sample is {len(lines) - 1} support tickets, written and labelled by a language model.")
    print(f"The model is {settings.model}; a first run downloads it.\n", flush=True)
    with ExitStack() as stack:
        store = stack.enter_context(tempfile.TemporaryDirectory())
        with progress_bar("Starting the service"):
            server = stack.enter_context(launch("serve", "--store", store, *as_flags(settings)))
            client = Client(server.url, "", timeout=None, transport=httpx.HTTPTransport())
            stack.enter_context(client)
        with progress_bar(f"Uploading {_ESTIMATE_ROWS} tickets, fitting quadcal") as bar:
            fits = [client.fit(io.BytesIO(upload), task_id="demo", method="quadcal", on_progress=bar.follow)]
        with progress_bar("Refitting with auto"):
            fits.append(client.refit("demo", method="auto"))
        predictions: list[list[Any]] = [[] for _ in fits]
        with progress_bar(
            f"Predicting {len(held_out)} other tickets with each", len(fits) * len(held_out)
        ) as bar:
            for fit, results in zip(fits, predictions):
                for start in range(0, len(held_out), _ROWS_PER_REQUEST):
                    inputs = [row["text"] for row in held_out[start : start + _ROWS_PER_REQUEST]]
                    results += _predict(client, inputs, fit["version"])
                    bar.advance(len(inputs))
        new = _predict(client, _NEW_TICKETS, fits[-1]["version"])
    _show([row["label"] for row in held_out], fits, predictions, new)


def _predict(client: "Client", inputs: list[str], version: int) -> list[Any]:
    return client.predict("demo", inputs, version=version, raw=True)["predictions"]


def _show(truth: list[str], fits: list[Any], predictions: list[list[Any]], new: list[Any]) -> None:
    from quadcal.cli.printing import share, show, table

    def line(name: str, answers: list[Any], reported: dict[str, float]) -> list[str]:
        accuracy = sum(answer["label"] == label for answer, label in zip(answers, truth)) / len(truth)
        return [name, f"{accuracy:.0%}", share(reported)]

    accuracies = [line("raw model", [p["raw"] for p in predictions[0]], fits[0]["report"]["raw_accuracy"])]
    accuracies += [line(fit["method"], p, fit["report"]["accuracy"]) for fit, p in zip(fits, predictions)]
    answers = [
        [
            text,
            f"{p['raw']['label']} {max(p['raw']['probabilities'].values()):.0%}",
            f"{p['label']} {p['confidence']:.0%}" + (", atypical" if p["atypical"] else ""),
        ]
        for text, p in zip(_NEW_TICKETS, new)
    ]
    examples = table(["New ticket", "Raw model", "auto"], answers)
    for column in examples.columns[1:]:
        column.no_wrap = True
    measured = table(["", "Held-out accuracy", "The fit's own estimate"], accuracies)
    show([measured, examples, "For the web page and the API: quadcal serve (or make serve)"], False, iter)
