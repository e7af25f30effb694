import argparse
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from benchmarks import speed, splits
from benchmarks.speed import load, race, synthetic
from benchmarks.speed.limit import Limit
from benchmarks.speed.transformers_peers import CachedPrefix, Padded
from benchmarks.speed.workloads import Workload
from quadcal.backends.torch import devices, loading
from quadcal.backends.torch.tokenizer import TextTokenizer
from quadcal.bench.datasets import read_datasets
from quadcal.cli.launch import launch

PARTS = ["peers", "load"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=speed.__doc__)
    parser.add_argument("--data", type=Path, help="the folder of datasets; without it, rows are random words")
    parser.add_argument("--model", default=splits.SMALL_MODEL, help="one of the Llama family")
    parser.add_argument("--random-weights", choices=synthetic.SIZES, help="build a model in place of --model")
    parser.add_argument("--device", default="auto", help="with cuda, it fails if the GPU cannot be used")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--fast", nargs="*", default=["auto"], help="the dtypes to run the fast profile in")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sets", default="sst2,trec,banking77")
    parser.add_argument("--only-llama-cpp", action="store_true", help="leave out the slower peers")
    flags = parser.parse_args()
    device = devices.choose_device(flags.device)
    dtype = devices.choose_dtype(flags.dtype, device)
    sets = read_datasets(flags.data, flags.sets.split(","), None) if flags.data else synthetic.datasets()
    print(f"torch {torch.__version__}, {device}, {dtype}, {torch.get_num_threads()} threads\n")
    with tempfile.TemporaryDirectory() as scratch, torch.inference_mode():
        folder, name = Path(scratch), flags.model
        if flags.random_weights:
            name = synthetic.save_model(folder / "model", flags.random_weights, sets, device, dtype)
        model, tokenizer, _ = loading.load(AutoModelForCausalLM, name, None, dtype)
        model_flags = ["--model", name, "--device", flags.device, "--dtype", flags.dtype]
        tokenizer = TextTokenizer(tokenizer)
        if "peers" in flags.parts:
            workloads = [Workload(dataset, shots, tokenizer) for dataset in sets for shots in (0, 8)]
            print(_against_peers(model.to(device), workloads, model_flags, flags, folder), flush=True)
        if "load" in flags.parts:
            print(load.results(Workload(sets[0], 8, tokenizer), model_flags), flush=True)


def _against_peers(
    model: Any, workloads: list[Workload], model_flags: list[str], flags: argparse.Namespace, folder: Path
) -> str:
    on_cpu = model.device.type == "cpu"
    peers: dict[str, Sequence[race.Peer]] = {
        "transformers, one prompt at a time": [Padded(model, 1)],
        "transformers, padded batches": [Padded(model, 8 if on_cpu else 64)],
        "transformers, cached prefix": [
            CachedPrefix(model, n) for n in ((4, 8, 32) if on_cpu else (32, 128))
        ],
    }
    peers = {} if flags.only_llama_cpp else peers
    if find_spec("llama_cpp") and on_cpu and model.config.model_type == "llama":
        from benchmarks.speed.llamacpp_peer import settings_to_try

        for kind in "F32", "BF16", "Q8_0":
            peers[f"llama.cpp, {kind}"] = settings_to_try(model, folder / f"{kind}.gguf", kind)
    else:
        print("llama.cpp is left out: it needs llama-cpp-python, gguf, and a Llama on a CPU.\n")
    with ExitStack() as stack:

        def serve(store: str, *more: str) -> Any:
            arguments = "serve", "--store", str(folder / store), "--encoder", "none", *model_flags, *more
            return stack.enter_context(launch(*arguments)).client

        ours, limit = serve("standard"), Limit(model)
        fast = {f"Fast profile, {d}": serve(d, "--profile", "fast", "--dtype", d) for d in flags.fast}
        races = [race.Race(workload, 1000 if on_cpu else 8000) for workload in workloads]
        for each in races:
            print(each.workload.name, file=sys.stderr)
            each.run(ours, fast, peers, limit)
    return f"Matrix products: {limit.rate() / 1e9:.0f} GFLOPS.\n\n" + race.results(races)


if __name__ == "__main__":
    main()
