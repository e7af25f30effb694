"""Implements multilabel classification, where an input gets any number of labels from a fixed set."""

from quadcal.methods import Auto
from quadcal.methods.base import Method
from quadcal.methods.tag_blend import TagBlend
from quadcal.pipeline.kinds.classification import Classification
from quadcal.task import tags

# These need exactly one label for each input.
_UNSUPPORTED = {
    "log_probs",
    "features",
    "scoring",
    "priors",
    "demonstrations",
    "out_of_scope",
    "coverage",
    "costs",
    "plane",
    "Classifier",
}


class Multilabel(Classification):
    name = "multilabel"
    answer_heading = "Tags"
    supports = Classification.supports - _UNSUPPORTED | {"tags"}

    as_examples = staticmethod(tags.with_label_tuples)
    as_inputs = staticmethod(tags.without_labels)

    def accepts(self, method: type[Method]) -> bool:
        return method is Auto

    def method_class(self, name: str) -> type[Method]:
        return TagBlend


KIND = Multilabel()
