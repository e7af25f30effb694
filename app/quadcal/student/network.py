"""Runs a student on the CPU with ONNX Runtime."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count
from scipy.special import log_expit, log_softmax

from quadcal.arrays import Bools, Floats
from quadcal.caller import CALLER
from quadcal.student.graph import LOGITS, STATES, read_graph
from quadcal.student.tokens import PADDING_STEP, RowTokenizer, padded, serving_batches

# A batch this large keeps the matrix products efficient, and its values still fit in a core's cache.
_BATCH_TOKENS = 384
# This many rows are tokenised and sorted by length at a time.
_CHUNK_ROWS = 256
# These were measured: a session's memory besides its weights, and a tokenizer's for each byte of its file.
_SESSION_BYTES = 2 * 2**20
_TOKENIZER_GROWTH, _UNIGRAM_GROWTH = 14, 33


class Output(NamedTuple):
    log_probs: Floats  # (rows, labels) in float64
    features: Floats  # (rows, width) in float32; unit vectors, for telling unusual inputs by their distance
    truncated: Bools


class Network:
    """Holds a loaded student. Many threads may call `run` at once."""

    def __init__(self, onnx: bytes, tokenizer: bytes) -> None:
        """Load a student, or raise `ValueError` if the files do not hold one."""
        model = read_graph(onnx)
        self.independent = any(node.op_type == "Sigmoid" for node in model.graph.node)
        try:
            self._session = _open_session(model)
            self._tokenizer = RowTokenizer(tokenizer)
            self._sample = self._run_batch([self._tokenizer.encode([""]).ids])
        except Exception as error:  # Neither library has a base class for its errors.
            raise ValueError("The student's model or tokenizer cannot be run.") from error
        self.bytes = estimate_bytes(model, tokenizer)

    def run(self, rows: Sequence[Sequence[str]]) -> Output:
        """Return the answer for each row, which lists its fields in the order that they had in training."""
        log_probs, features = (np.empty((len(rows), part.shape[1]), part.dtype) for part in self._sample)
        truncated = np.zeros(len(rows), bool)
        caller, threads = CALLER.get(), _thread_count()
        # Only a few batches are queued at a time, so that a large call does not hold up the others.
        queued: deque[tuple[list[int], Future[tuple[Floats, Floats]]]] = deque()

        def collect(leaving: int) -> None:
            while len(queued) > leaving:
                done, future = queued.popleft()
                log_probs[done], features[done] = future.result()

        for indices, ids in self._batches(rows, truncated):
            caller.check_waiting()
            if threads == 1 or len(indices) == len(rows):
                log_probs[indices], features[indices] = self._run_batch(ids)
            else:
                queued.append((indices, _pool().submit(self._run_batch, ids)))
                collect(leaving=2 * threads)
        collect(leaving=0)
        return Output(log_probs, features, truncated)

    def cuts(self, rows: Sequence[Sequence[str]]) -> Bools:
        """Return a mask of the rows that `run` would not read whole."""
        return np.array([self._tokenizer.encode(row).truncated for row in rows], bool)

    def _batches(
        self, rows: Sequence[Sequence[str]], truncated: Bools
    ) -> Iterator[tuple[list[int], list[list[int]]]]:
        """Yield each batch's row numbers and tokens, and mark the rows that were cut in `truncated`."""
        for start in range(0, len(rows), _CHUNK_ROWS):
            chunk = [self._tokenizer.encode(row) for row in rows[start : start + _CHUNK_ROWS]]
            truncated[start : start + len(chunk)] = [tokens.truncated for tokens in chunk]
            for batch in serving_batches([len(tokens.ids) for tokens in chunk], _BATCH_TOKENS):
                yield [start + index for index in batch], [chunk[index].ids for index in batch]

    def _run_batch(self, ids: list[list[int]]) -> tuple[Floats, Floats]:
        logits, states = self._session.run([LOGITS, STATES], padded(ids, PADDING_STEP))
        ends = np.cumsum([len(row) for row in ids])
        sums = np.stack([row.sum(axis=0) for row in np.split(states, ends[:-1])])
        norms = np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1e-12)
        logits = logits.astype(np.float64)
        return log_expit(logits) if self.independent else log_softmax(logits, axis=1), sums / norms


def _open_session(model: Any) -> Any:
    import onnxruntime
    from onnx import TensorProto, helper

    model.graph.output.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in (LOGITS, STATES)
    )
    options = onnxruntime.SessionOptions()
    # Each batch runs on one thread, and several batches run side by side. No thread then spins or waits for
    # another, which matters when a language model shares the cores.
    options.intra_op_num_threads = 1
    # An arena would keep the memory of the busiest moment for each loaded student.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = 4  # Errors are raised, so they need not be printed too.
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    # The session keeps a copy of the file only to try again with another provider.
    session.disable_fallback()
    session._model_bytes = None
    return session


def estimate_bytes(model: Any, tokenizer: bytes) -> int:
    """Estimate the memory that a loaded student keeps. Weights of 16 bits are widened to 32 as they load."""
    from onnx import TensorProto

    weights = sum(
        tensor.ByteSize() * (2 if tensor.data_type == TensorProto.FLOAT16 else 1)
        for tensor in model.graph.initializer
    )
    growth = _UNIGRAM_GROWTH if b'"type":"Unigram"' in tokenizer else _TOKENIZER_GROWTH
    return _SESSION_BYTES + weights + growth * len(tokenizer)


@cache
def _thread_count() -> int:
    """Return OMP_NUM_THREADS if it is set, and otherwise the cores that the process's quota allows."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(asked) if asked.isdecimal() and int(asked) else cpu_count()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_thread_count(), thread_name_prefix="student")
