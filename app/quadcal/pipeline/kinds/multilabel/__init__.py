"""Implements multilabel classification, where an input gets any number of labels from a fixed set."""

from collections.abc import Sequence

from quadcal.calibrator import Calibrator
from quadcal.evaluation.drift import Counts, Drift, measure_tags
from quadcal.evaluation.heldout import HeldOut
from quadcal.methods import Auto
from quadcal.methods.base import Method
from quadcal.methods.tag_blend import TagBlend
from quadcal.pipeline.kinds.base import TaskKind
from quadcal.pipeline.kinds.multilabel import checks, fit, predict
from quadcal.schemas.responses import Prediction
from quadcal.task import tags


class Multilabel(TaskKind):
    name = "multilabel"
    default_method = "auto"
    answer_heading = "Tags"
    supports = frozenset(
        {
            "labels",
            "descriptions",
            "tags",
            "probabilities",
            "trim",
            "target_recall",
            "target_precision",
            "explain",
        }
        | {"feedback", "suggest", "pool", "distill", "drift"}
    )

    as_examples = staticmethod(tags.with_label_tuples)
    as_inputs = staticmethod(tags.without_labels)
    resolve_labels = staticmethod(checks.resolve_labels)
    check = staticmethod(checks.check_plan)
    fit = staticmethod(fit.fit)
    evaluate = staticmethod(predict.evaluate)
    predict = staticmethod(predict.predict)

    def accepts(self, method: type[Method]) -> bool:
        return method is Auto

    def method_class(self, name: str) -> type[Method]:
        return TagBlend

    def measure_drift(
        self, counts: Counts, baseline: HeldOut | None, calibrator: Calibrator, references: int
    ) -> Drift:
        labels = list(calibrator.task.labels)
        return measure_tags(counts, baseline, predict.thresholds_of(calibrator), labels, references)

    def margins(self, calibrator: Calibrator, predictions: Sequence[Prediction]) -> list[float]:
        thresholds = dict(zip(calibrator.task.labels, predict.thresholds_of(calibrator).tolist()))
        return [
            min(
                abs(probability - thresholds[label])
                for label, probability in (each.probabilities or {}).items()
            )
            for each in predictions
        ]


KIND = Multilabel()
