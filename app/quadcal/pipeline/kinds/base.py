"""Defines the interface that every kind of task implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from quadcal.arrays import Bools
from quadcal.calibrator import Calibrator, TrainingSet
from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.evaluation.estimate import Design, Estimate
from quadcal.evaluation.report import Report
from quadcal.evaluation.sampling import row_groups
from quadcal.limits import NO_LIMITS, Limits
from quadcal.methods.base import Method
from quadcal.methods.blocks import Blocks
from quadcal.methods.registry import METHODS, make_method
from quadcal.pipeline.answers import Answers
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.specs import FitSpec, PredictSpec
from quadcal.stages.method import MethodStage
from quadcal.summary import Summary
from quadcal.task.labels import Labels
from quadcal.task.rows import RawRow, Row
from quadcal.task.task import Task


@dataclass(frozen=True)
class FitPlan:
    """Describes a fit that has passed every check that needs no model."""

    task: Task
    method: Method
    rows: list[Row]
    model: ModelClient
    priors: dict[str, float] | None = None
    known: Blocks = field(default_factory=dict)  # An earlier version stored these features of the rows.
    seed: int = 0
    notices: list[Notice] = field(default_factory=list)
    report: bool = True
    limits: Limits = NO_LIMITS
    pool: Sequence[Row] = ()  # These unlabelled texts show what the task's traffic is like.
    needs_pool: bool = False  # If false, the pool is used only where that is quick.
    earlier: Summary | None = None  # This describes the version that the new one follows.
    # A refit that names no method keeps to the models of these blocks, unless another brings a clear gain.
    usual_blocks: frozenset[str] | None = None
    # An upload's other rows are kept too: those that the prompt shows, and the texts that join the pool.
    shown: Sequence[Row] = ()
    for_pool: Sequence[Row] = ()


@dataclass(frozen=True)
class KindResult:
    """Holds what `TaskKind.fit` returns."""

    calibrator: Calibrator
    training: TrainingSet
    report: Report | None = None
    notices: list[Notice] = field(default_factory=list)


class Measured(NamedTuple):
    """Holds what `TaskKind.evaluate` returns."""

    report: Report
    notices: list[Notice]
    answers: Answers


class TaskKind(ABC):
    """Implements all that differs between kinds of task. The defaults suit a kind with no fixed labels."""

    name: ClassVar[str]
    default_method: ClassVar[str]
    # These optional request keys, such as "priors", and operations, such as "feedback", apply to the kind.
    supports: ClassVar[frozenset[str]]
    # This word comes before the label in the default template.
    answer_heading: ClassVar[str] = "Answer"

    def require(self, feature: str, needs: str | None = None) -> None:
        """Refuse a request key or an operation that this kind does not support, saying what it `needs`."""
        if feature not in self.supports:
            needs = needs or ("one label for each input" if "labels" in self.supports else "fixed labels")
            detail = f"{feature} needs {needs}, which a {self.name} task lacks."
            raise InvalidInput("invalid_request", detail, hint="Leave it out, or fit another kind of task.")

    def accepts(self, method: type[Method]) -> bool:
        return self.name in method.kinds

    def method_class(self, name: str) -> type[Method]:
        """Return the class that implements a method for this kind."""
        return METHODS[name]

    def make_method(self, name: str | None, options: Mapping[str, Any], seed: int) -> Method:
        """Return the unfitted method with that name, or the default method if `name` is None."""
        name = self.default_method if name is None else name
        if name not in (usable := [other for other, method in METHODS.items() if self.accepts(method)]):
            problem = f"makes no sense for a {self.name} task" if name in METHODS else "does not exist"
            detail = f"The method {quoted(name)} {problem}."
            hint = f"Use one of: {', '.join(usable)}."
            raise InvalidInput("invalid_method", detail, hint=hint, params={"methods": usable})
        return make_method(self.method_class(name), options, seed)

    def as_examples(self, rows: Sequence[RawRow], name: str) -> Sequence[RawRow]:
        """Return labelled rows as `read_rows` takes them. Messages call the list `name`."""
        return rows

    def as_inputs(self, rows: Sequence[RawRow]) -> Sequence[RawRow]:
        """Return rows whose labels do not matter as `read_rows` takes them."""
        return rows

    def resolve_labels(self, request: FitSpec, rows: list[Row]) -> tuple[Labels, list[Row], list[Notice]]:
        """Return the task's labels, the rows with their labels spelled that way, and warnings."""
        return {}, rows, []

    def check(self, plan: FitPlan) -> list[Notice]:
        """Refuse examples that cannot be fitted, and return warnings. This must not call the model."""
        return []

    def choices(self, row: Row) -> list[str] | None:
        """Return the answers to score for this row, if rows bring their own."""
        return None

    @abstractmethod
    def fit(self, plan: FitPlan) -> KindResult: ...

    @abstractmethod
    def predict(
        self, calibrator: Calibrator, rows: list[Row], spec: PredictSpec, model: ModelClient
    ) -> Answers: ...

    def evaluate(
        self,
        calibrator: Calibrator,
        rows: list[Row],
        training: TrainingSet,
        spec: PredictSpec,
        model: ModelClient,
    ) -> Measured:
        """Measure the calibrator's predictions under `spec` on labelled rows that it was not fitted on."""
        self.check(FitPlan(calibrator.task, calibrator.method, rows, model))
        return self._exact_match(calibrator, rows, model)

    def _with_report(self, method: Method, plan: FitPlan) -> KindResult:
        """Measure a method that learned nothing from the examples, so that all of them are held out."""
        calibrator = Calibrator(plan.task, (MethodStage(method),), dict(plan.model.models))
        training = TrainingSet(plan.rows, {})
        if plan.report and (labelled := [row for row in plan.rows if row.label is not None]):
            report, notices, _ = self._exact_match(calibrator, labelled, plan.model)
            return KindResult(calibrator, training, report, notices)
        return KindResult(calibrator, training)

    def _exact_match(self, calibrator: Calibrator, rows: list[Row], model: ModelClient) -> Measured:
        answers = self.predict(calibrator, rows, PredictSpec(raw=True), model)
        right, raw_right = (np.array(list(map(is_right, rows, answers.labels(raw)))) for raw in (False, True))
        design = Design(row_groups(rows), np.ones(len(rows)))
        report = Report(
            n_rows=len(rows),
            accuracy=Estimate.of_share(right, design),
            raw_accuracy=Estimate.of_share(raw_right, design),
        )
        return Measured(report, truncation_notices(rows, answers.truncated), answers)


def truncation_notices(rows: Sequence[Row], truncated: Bools) -> list[Notice]:
    if not truncated.any():
        return []
    places = listed(row.where for row, cut in zip(rows, truncated) if cut)
    return [Notice("truncated", f"These texts were cut to fit the model's context: {places}.")]


def is_right(row: Row, answer: str) -> bool:
    """Return whether the answer equals the row's label, ignoring spaces at the ends."""
    return answer.strip() == (row.label or "").strip()
