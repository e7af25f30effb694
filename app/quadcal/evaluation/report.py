"""The report that comes with a calibrator."""

from typing import Self

import numpy as np
from pydantic import BaseModel, Field
from scipy.special import ndtri

from quadcal.arrays import Bools, Ints


class Estimate(BaseModel):
    """A measurement and its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of_share(cls, share: float, rows: float) -> Self:
        """Wilson's interval."""
        spread = ndtri(0.975) ** 2 / rows
        centre = (share + spread / 2) / (1 + spread)
        half = np.sqrt(spread * (share * (1 - share) + spread / 4)) / (1 + spread)
        return cls(value=share, low=np.clip(centre - half, 0, share), high=np.clip(centre + half, share, 1))


class Report(BaseModel):
    n_rows: int = Field(description="How many labelled rows were measured.")
    accuracy: Estimate
    raw_accuracy: Estimate = Field(description="The model's accuracy before calibration.")


def accuracy_report(right: Bools, raw_right: Bools, groups: Ints) -> Report:
    # Duplicates are no fresh evidence: this is Kish's effective number of rows.
    rows = len(groups) ** 2 / (np.bincount(groups) ** 2).sum()
    return Report(
        n_rows=len(right),
        accuracy=Estimate.of_share(right.mean(), rows),
        raw_accuracy=Estimate.of_share(raw_right.mean(), rows),
    )
