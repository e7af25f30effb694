"""Measures how many inputs that are out of scope are caught, and how many good ones that costs."""

import numpy as np
from pydantic import BaseModel, Field

from quadcal.arrays import Bools, Floats, Ints
from quadcal.evaluation.estimate import Design, Estimate

_THRESHOLDS = (0.8, 0.9, 0.95, 0.99)


class Catch(BaseModel):
    caught: Estimate | None = Field(description="The share of the out-of-scope rows that are flagged.")
    false_alarms: Estimate = Field(description="The share of the other rows that are flagged.")


class NoveltyCatch(Catch):
    threshold: float = Field(description="A row is flagged if its `novelty` reaches this.")


class Detection(BaseModel):
    n_rows: int = Field(description="The rows that are out of scope.")
    auroc: float | None = Field(description="How often such a row has a higher `novelty` than another row.")
    novelty: list[NoveltyCatch]
    atypical: Catch | None = Field(default=None, description="Only an evaluation measures it.")


class Abstention(Catch):
    """Describes what `abstain` does. A row is flagged if its prediction abstains."""

    max_error: float
    answered: Estimate = Field(description="The share of all rows whose prediction does not abstain.")
    error: Estimate | None = Field(description="The error rate on those. An out-of-scope row is an error.")


def measure_detection(
    novelty: Floats, outside: Bools, groups: Ints, atypical: Bools | None = None
) -> Detection:
    """Measure on rows that include both kinds. A novelty of NaN is unknown."""
    from sklearn.metrics import roc_auc_score  # Showing a report must not wait a second for this import.

    known = not np.isnan(novelty).any()
    return Detection(
        n_rows=outside.sum(),
        auroc=roc_auc_score(outside, novelty) if known else None,
        novelty=[
            NoveltyCatch(threshold=threshold, **dict(_catch(novelty >= threshold, outside, groups)))
            for threshold in _THRESHOLDS
            if known
        ],
        atypical=_catch(atypical, outside, groups) if known and atypical is not None else None,
    )


def measure_abstention(
    max_error: float, abstains: Bools, right: Bools, outside: Bools, design: Design
) -> Abstention:
    kept = Design(design.groups[~abstains], design.weights[~abstains])
    return Abstention(
        **dict(_catch(abstains, outside, design.groups)),
        max_error=max_error,
        answered=Estimate.of_share(~abstains, design),
        error=None if abstains.all() else Estimate.of_share(~right[~abstains], kept),
    )


def _catch(flagged: Bools, outside: Bools, groups: Ints) -> Catch:
    def share(rows: Bools) -> Estimate:
        return Estimate.of_share(flagged[rows], Design(groups[rows], np.ones(rows.sum())))

    return Catch(caught=share(outside) if outside.any() else None, false_alarms=share(~outside))
