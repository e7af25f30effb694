"""Implements multilabel classification, where an input gets any number of labels from a fixed set."""

from quadcal.methods import Auto
from quadcal.methods.base import Method
from quadcal.methods.tag_blend import TagBlend
from quadcal.pipeline import stages
from quadcal.pipeline.kinds.base import TaskKind
from quadcal.pipeline.kinds.multilabel import checks, evaluate, fit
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
    evaluate = staticmethod(evaluate.evaluate)
    predict = staticmethod(stages.answer)

    def accepts(self, method: type[Method]) -> bool:
        return method is Auto

    def method_class(self, name: str) -> type[Method]:
        return TagBlend


KIND = Multilabel()
