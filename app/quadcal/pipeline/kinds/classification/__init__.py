"""Implements classification, where every input gets one label from a fixed set."""

from quadcal.pipeline import stages
from quadcal.pipeline.kinds.base import TaskKind
from quadcal.pipeline.kinds.classification import checks, evaluate, fit


class Classification(TaskKind):
    name = "classification"
    default_method = "auto"
    answer_heading = "Category"
    supports = frozenset(
        {
            "labels",
            "descriptions",
            "log_probs",
            "scoring",
            "probabilities",
            "priors",
            "trim",
            "clean",
            "demonstrations",
            "out_of_scope",
            "history",
            "features",
        }
        | {"coverage", "max_error", "target_recall", "target_precision", "costs", "explain"}
        | {"feedback", "suggest", "pool", "distill", "drift", "estimate", "plane", "Classifier"}
    )

    resolve_labels = staticmethod(checks.resolve_labels)
    check = staticmethod(checks.check_plan)
    fit = staticmethod(fit.fit)
    predict = staticmethod(stages.answer)
    evaluate = staticmethod(evaluate.evaluate)


KIND = Classification()
