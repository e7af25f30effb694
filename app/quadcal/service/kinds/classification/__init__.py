"""Classification: one set of labels for every input."""

from quadcal.service.kinds.classification.fitting import check, fit
from quadcal.service.kinds.classification.measuring import evaluate
from quadcal.service.kinds.classification.predicting import predict

__all__ = ["check", "evaluate", "fit", "predict"]
