"""Compare the llamacpp backend on a real llama-server with the torch engine, on the same float32 weights."""

import argparse
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.gguf_file import write_gguf
from benchmarks.splits import SMALL_MODEL, four_shots
from quadcal.backends.external.llamacpp import LlamaCppScorer
from quadcal.backends.local import load_scorer
from quadcal.bench.datasets import read_datasets
from quadcal.bench.tables import table
from quadcal.cli.launch import free_port
from quadcal.errors import Unavailable
from quadcal.schemas.requests import ScoreRequest
from quadcal.service.score import score_labels as score
from quadcal.settings import ModelSettings, WorkerSettings

ROWS = {"sst2": 40, "trec": 40, "banking77": 4}


def compare(data: Path, server: LlamaCppScorer) -> list[list[str]]:
    engine, lines = load_scorer(ModelSettings(SMALL_MODEL)), []
    for dataset in read_datasets(data, list(ROWS), None):
        fit, rows = dataset.request(four_shots(dataset)), dataset.test[: ROWS[dataset.name]]
        scores, rates = [], []
        for scorer in (engine, server):
            request = ScoreRequest(labels=fit.labels or [], prompt=fit.prompt, inputs=rows)
            score(request.model_copy(update={"inputs": dataset.test[-1:]}), scorer)
            started = time.perf_counter()
            scores.append(np.array(score(request, scorer).log_probs))
            rates.append(f"{len(rows) / (time.perf_counter() - started):.2g}")
        lines.append([dataset.name, f"{np.abs(scores[0] - scores[1]).max():.1g}", *rates])
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of datasets")
    data, port = parser.parse_args().data, free_port()
    with tempfile.TemporaryDirectory() as folder:
        model, tokenizer = (cls.from_pretrained(SMALL_MODEL) for cls in (AutoModelForCausalLM, AutoTokenizer))
        write_gguf(model, Path(folder, "model.gguf"), tokenizer, "smollm")
        command = [
            "llama-server",
            "-m",
            f"{folder}/model.gguf",
            "--port",
            str(port),
            "--offline",
            "--log-disable",
        ]
        worker = WorkerSettings(f"http://127.0.0.1:{port}", worker_concurrency=4)
        with subprocess.Popen(command) as process, closing(LlamaCppScorer(worker, ModelSettings())) as server:
            try:
                while process.poll() is None:
                    with suppress(Unavailable):
                        server.identity()
                        break
                lines = compare(data, server)
            finally:
                process.kill()
    print(table(["", "Largest difference", "torch: rows a second", "llamacpp"], lines))


if __name__ == "__main__":
    main()
