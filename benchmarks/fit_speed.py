"""Time `auto` after scoring, on random features of the real widths. Run it alone."""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from quadcal.bench.tables import table
from quadcal.evaluation.crossval import Sample
from quadcal.methods import Auto
from quadcal.methods.blocks import ENCODER, SCORES, STATES, Blocks
from quadcal.pipeline.kinds import classification
from quadcal.pipeline.kinds.base import FitPlan
from quadcal.pipeline.model import ModelClient
from quadcal.scoring.base import ModelIdentity
from quadcal.task.prompt import Prompt
from quadcal.task.rows import Row
from quadcal.task.task import Task

# A larger fit has the language model read only some rows, and many_labels.py measures that.
SIZES = [(100, 4), (3000, 77)]


def measure(size: tuple[int, int]) -> list[str]:
    count, labels = size
    random = np.random.default_rng(0)
    y = np.arange(count) % labels
    blocks: Blocks = {SCORES: 2 * np.eye(labels)[y] + random.normal(-8, 1, size=(count, labels))}
    for name, width in {**dict.fromkeys(STATES, 960), ENCODER: 384}.items():
        centres = 0.06 * random.standard_normal((labels, width), dtype=np.float32)
        blocks[name] = (centres[y] + random.standard_normal((count, width), dtype=np.float32)).astype(
            np.float16
        )
    task = Task(labels={str(k): [str(k)] for k in range(labels)}, prompt=Prompt(template="{text} {label}"))
    rows = [Row(f"examples[{index}]", {"text": str(index)}, str(label)) for index, label in enumerate(y)]
    model = ModelClient(None, task, {"model": ModelIdentity(name="random", revision="0", dtype="float32")})

    started = time.perf_counter()
    Sample(blocks, y, np.arange(count)).fit(Auto())
    halfway = time.perf_counter()
    classification.KIND.fit(FitPlan(task, Auto(), rows, model, known=blocks))
    seconds = halfway - started, time.perf_counter() - halfway
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return [f"{count:,}", str(labels), *(f"{each:.2f}" for each in seconds), f"{peak / 1e9:.2f}"]


def main() -> None:
    sizes = [size for size in SIZES if len(sys.argv) == 1 or str(size[0]) in sys.argv]
    # Each size runs in a new process, so that it has its own peak memory.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        header = ["Rows", "Labels", "Fit (s)", "Fit and report (s)", "Peak memory (GB)"]
        print(table(header, pool.map(measure, sizes)))


if __name__ == "__main__":
    main()
