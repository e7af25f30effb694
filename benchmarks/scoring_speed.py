"""The scorer against transformers, one prompt at a time, on the same weights and rows. Run it alone."""

import time

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks import splits
from quadcal.backends.torch.engine import TorchScorer
from quadcal.backends.torch.loading import choose_device, choose_dtype, load
from quadcal.bench.datasets import read_datasets
from quadcal.bench.tables import table
from quadcal.service.model import Model
from quadcal.service.resolve import resolve_fit
from quadcal.settings import ModelSettings

SHOTS = 8


def main() -> None:
    parser = splits.parser(__doc__)
    parser.add_argument("--datasets", default="sst2,trec,agnews")
    parser.add_argument("--rows", type=int, default=64)
    flags = parser.parse_args()
    device = choose_device("auto")
    model, tokenizer, revision = load(AutoModelForCausalLM, flags.model, None, choose_dtype("auto", device))
    scorer = TorchScorer(model.to(device), tokenizer, revision, ModelSettings(flags.model))
    lines = []
    for dataset in read_datasets(flags.data, flags.datasets.split(","), flags.rows):
        # First tokens, so that one pass is all that the plain way needs for an input.
        task, _, _ = resolve_fit(
            dataset.request({"demonstrations": dataset.train[:SHOTS]}, scoring="first_token")
        )
        inputs = [{name: row[name] for name in task.fields} for row in dataset.test]
        prompt = task.text_prompt.showing(task.labels)
        tokens = [
            tokenizer.encode(" " + words[0], add_special_tokens=False)[0] for words in task.labels.values()
        ]

        started = time.perf_counter()
        plain = []
        with torch.inference_mode():
            for fields in inputs:
                ids = tokenizer.encode(prompt.context(fields), return_tensors="pt").to(device)
                logits = model(ids, logits_to_keep=1, use_cache=False).logits[0, -1]
                plain.append(logits.float().log_softmax(-1)[tokens].tolist())
        halfway = time.perf_counter()
        # The prefix is not cached yet, so its one computation is in the time.
        ours = Model(scorer, task).score(inputs, states=True).log_probs
        slow, fast = len(inputs) / (halfway - started), len(inputs) / (time.perf_counter() - halfway)
        lines.append(
            [
                dataset.name,
                f"{slow:.1f}",
                f"{fast:.1f}",
                f"{fast / slow:.1f}",
                f"{np.abs(ours - plain).max():.0e}",
            ]
        )
    print(
        table(["Dataset", "One at a time (rows/s)", "QuadCal (rows/s)", "Ratio", "Largest difference"], lines)
    )


if __name__ == "__main__":
    main()
