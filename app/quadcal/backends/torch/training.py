"""Fine-tunes a student in small steps, which take turns with the language model's batches."""

import math
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from transformers import AutoModel

from quadcal.arrays import Ints
from quadcal.backends.torch.devices import is_out_of_memory
from quadcal.backends.torch.guard import DeviceGuard
from quadcal.backends.torch.loading import load, loading_helper
from quadcal.backends.torch.memory import release_freed
from quadcal.backends.torch.student import Student, unsuitable_encoder
from quadcal.caller import CALLER
from quadcal.errors import Unavailable
from quadcal.scoring.base import ModelIdentity
from quadcal.scoring.scheduler import Pausable, Scheduler, WorkItem
from quadcal.scoring.training import MAX_STUDENT_BYTES, TrainedStudent, TrainingQuery
from quadcal.student.tokens import MAX_FIELD_TOKENS, RowTokenizer, batches_by_length, define_tokenizer, padded

_Step: TypeAlias = Callable[[], object]

_BATCH_ROWS = 32
_EPOCHS = 3
# A small set is repeated more often, to come nearer this many updates.
_MIN_UPDATES, _MAX_EPOCHS = 150, 10
# Training ends after this many tokens, which bounds its time.
_MAX_TOKENS = 2_000_000
# The rows of this many batches are sorted by length together, so that a batch needs little padding.
_SORTED_BATCHES = 8
# The encoder's rate is for this width, and falls as the width grows.
_ENCODER_RATE, _RATE_WIDTH = 1.5e-4, 384
_HEAD_RATE = 2e-3
# Independent labels are each rare, and at those rates are barely learned. These factors raise the two.
_INDEPENDENT_FACTORS = 2, 5
_WARM_UP = 0.1
# A brief training makes one pass, at this share of the rates.
_BRIEF_PACE = 0.5
# Tokens times trained parameters in one pass on a CPU. A prediction may have to wait for one pass.
_CPU_PASS_SIZE = 2.5e9
_GPU_PASS_TOKENS = 2048


class Trainer:
    """Trains one student at a time. Other callers wait their turn."""

    def __init__(self, scheduler: Scheduler, guard: DeviceGuard, device: torch.device) -> None:
        self._scheduler, self._guard, self._device = scheduler, guard, device
        # Loading and exporting cannot be interrupted. They run here, so that a caller can leave at any time.
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="training")

    def train(self, encoder: str, query: TrainingQuery) -> TrainedStudent:
        caller, context = CALLER.get(), copy_context()
        caller.progress.stage, caller.progress.done, caller.progress.total = "training", 0, 0
        context.run(CALLER.set, replace(caller, bulk=True))
        training: Future[Any] = self._thread.submit(context.run, self._train, encoder, query)
        self._thread.submit(self._release_memory)
        wait([training, caller.cancelled], return_when=FIRST_COMPLETED)
        training.cancel()
        caller.check_waiting()
        return training.result()

    def _train(self, name: str, query: TrainingQuery) -> TrainedStudent:
        from quadcal.backends.torch.student_onnx import restore, to_onnx  # These import onnx.

        caller = CALLER.get()
        student, tokenizer, identity = _load_student(name, query)
        encode, rows = RowTokenizer(tokenizer).encode, []
        for fields in query.texts:
            caller.check_waiting()
            rows.append(encode(fields).ids)
        start, is_known = query.start, False
        if start and start.revision == identity.revision:
            is_known = restore(student, b64decode(start.onnx), start.columns) and None not in start.columns
        lesson = _Lesson(student, rows, query, self._device, is_known)
        caller.progress.total = sum(map(len, lesson.batches))
        # Each step counts as a full batch, so the scheduler runs them one by one, and in order.
        items = (WorkItem(step, self._scheduler.max_tokens) for step in lesson.steps())
        for _ in self._scheduler.map(self._guard.watching(_run_step), items):
            caller.progress.done = lesson.rows_done
        if not all(weight.isfinite().all() for weight in lesson.trained):
            detail = "Training gave NaN or infinity."
            raise Unavailable("scores_not_finite", detail, hint="Try another --encoder.")
        return TrainedStudent(identity, to_onnx(student), tokenizer)

    def _release_memory(self) -> None:
        if self._device.type == "cuda" and not self._guard.failed.is_set():
            torch.cuda.empty_cache()
        release_freed()


class _Lesson:
    """Holds the state of one training. Only its steps use the device."""

    def __init__(
        self, student: Student, rows: list[list[int]], query: TrainingQuery, device: torch.device, brief: bool
    ) -> None:
        """A `brief` training is for a student that has learned these labels before."""
        self._student, self._rows, self._query, self._device = student, rows, query, device
        self._weights = query.weights / query.weights.mean() / _BATCH_ROWS
        self.batches = plan_batches(np.array([len(row) for row in rows]), query.seed, brief)
        self._pace = _BRIEF_PACE if brief else 1
        self.trained = [weight for weight in student.parameters() if weight.requires_grad]
        self.rows_done = 0

    def steps(self) -> Iterator[_Step]:
        on_cpu = int(_CPU_PASS_SIZE / sum(weight.numel() for weight in self.trained))
        pass_tokens = min(on_cpu, _GPU_PASS_TOKENS) if self._device.type == "cpu" else _GPU_PASS_TOKENS
        yield self._start
        for number, batch in enumerate(self.batches):
            for part in batches_by_length([len(self._rows[index]) for index in batch], pass_tokens):
                yield partial(self._add_gradients, batch[part])
            yield partial(self._update, (number + 0.5) / len(self.batches))
        yield self._finish

    def _start(self) -> None:
        student = self._student.to(self._device)
        rates = _ENCODER_RATE * min(_RATE_WIDTH / student.head.in_features, 1) ** 2, _HEAD_RATE
        self._rates = np.multiply(rates, _INDEPENDENT_FACTORS if student.independent else 1).tolist()
        groups = [
            {"params": [weight for weight in part.parameters() if weight.requires_grad]}
            for part in (student.encoder, student.head)
        ]
        self._optimizer = torch.optim.AdamW(groups, fused=self._device.type in ("cpu", "cuda"))

    def _add_gradients(self, indices: Ints) -> None:
        inputs = padded([self._rows[index] for index in indices])
        logits = self._student(**{name: torch.from_numpy(x).to(self._device) for name, x in inputs.items()})
        targets, weights = (
            torch.from_numpy(own.astype(np.float32)).to(self._device)
            for own in (self._query.targets[indices], self._weights[indices, None])
        )
        if self._query.independent:
            losses = torch.nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        else:
            losses = -logits.log_softmax(dim=1) * targets
        (losses * weights).sum().backward()
        self.rows_done += len(indices)

    def _update(self, elapsed: float) -> None:
        for group, rate in zip(self._optimizer.param_groups, self._rates):
            group["lr"] = rate * self._pace * min(elapsed / _WARM_UP, (1 - elapsed) / (1 - _WARM_UP))
        # Reading the norm waits for a GPU, so that this step's work and errors do not spill into the next.
        torch.nn.utils.clip_grad_norm_(self.trained, 1.0).item()
        self._optimizer.step()
        self._optimizer.zero_grad()

    def _finish(self) -> None:
        del self._optimizer
        self._student.cpu()


def plan_batches(lengths: Ints, seed: int, brief: bool = False) -> list[Ints]:
    """Return the rows of each update, in order, for rows with these numbers of tokens."""
    random, batches = np.random.default_rng(seed), []
    epochs = math.ceil(_MIN_UPDATES / math.ceil(len(lengths) / _BATCH_ROWS))
    for _ in range(1 if brief else min(max(epochs, _EPOCHS), _MAX_EPOCHS)):
        epoch = []
        for rows in _split(random.permutation(len(lengths)), _SORTED_BATCHES * _BATCH_ROWS):
            epoch += _split(rows[np.argsort(lengths[rows], kind="stable")], _BATCH_ROWS)
        batches += [epoch[index] for index in random.permutation(len(epoch))]
    spent = np.cumsum([lengths[batch].sum() for batch in batches])
    return batches[: np.searchsorted(spent, _MAX_TOKENS, side="right")]


def _split(rows: Ints, size: int) -> list[Ints]:
    return np.array_split(rows, math.ceil(len(rows) / size))


def _load_student(name: str, query: TrainingQuery) -> tuple[Student, bytes, ModelIdentity]:
    """Return an untrained student on the CPU, its tokenizer.json, and the identity of its encoder."""
    with loading_helper():
        encoder, original, revision = load(AutoModel, name, None, torch.float32)
    student = Student(
        name, encoder, query.targets.shape[1], query.targets.mean(axis=0) if query.independent else None
    )
    if not original.is_fast or not (markers := len(original.encode(""))):
        raise unsuitable_encoder(name, "it has no tokenizer.json that starts a text with a special token")
    fields = len(query.texts[0])
    if (field_tokens := min(MAX_FIELD_TOKENS, student.max_tokens // fields)) <= markers:
        raise unsuitable_encoder(name, f"its {student.max_tokens} tokens leave no room for {fields} fields")
    tokenizer = define_tokenizer(original.backend_tokenizer.to_str(), field_tokens)
    # Most weights take one byte each. The margin covers the rest.
    size = sum(weight.numel() for weight in student.parameters()) + len(tokenizer)
    if size > 0.95 * MAX_STUDENT_BYTES:
        raise unsuitable_encoder(name, f"its files would take more than {MAX_STUDENT_BYTES >> 20} MB")
    return student, tokenizer, ModelIdentity(name=name, revision=revision, dtype="float32")


def _run_step(batch: list[_Step]) -> Pausable[Iterable[None]]:
    [step] = batch
    yield
    # The modes belong to the model's thread, so they must be restored before anything else runs on it.
    try:
        with torch.inference_mode(False), torch.enable_grad():
            step()
        return [None]
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    # This is raised outside the handler, whose traceback holds on to the step's memory.
    detail = "The worker ran out of memory while training."
    raise Unavailable("out_of_memory", detail, hint="Free some memory, or choose a smaller --encoder.")
