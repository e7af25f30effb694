"""Projects QuadCal's examples, class Gaussians and decision boundary onto a plane, for plotting."""

import numpy as np
from pydantic import BaseModel, Field
from scipy.special import log_softmax

from quadcal.arrays import Floats, Ints
from quadcal.methods.gaussians import Gaussians
from quadcal.methods.quadcal import GaussianMethod

_CELLS = 120
_MAX_POINTS = 600


class Ellipse(BaseModel):
    mean: list[float]
    covariance: list[list[float]]


class Plane(BaseModel):
    exact: bool = Field(description="With two labels the axes are their scores, and nothing is left out.")
    bounds: list[list[float]] = Field(description="The lowest and the highest value on each axis.")
    points: list[tuple[float, float, int]] = Field(
        description="Examples, with the place of each one's label."
    )
    ellipses: list[Ellipse] = Field(description="For each label, its Gaussian as seen on the plane.")
    regions: list[list[int]] = Field(description="The label predicted on a grid, by rising y and then x.")


def draw(method: GaussianMethod, scores: Floats, y: Ints, shift: Floats) -> Plane:
    """Return the projection. `shift` is what priors add to each label's log-probability."""
    gaussians = Gaussians(**method.gaussians_)
    features = log_softmax(scores, axis=1) if method.normalize else scores
    # This maps whitened coordinates back to scores.
    centred = features - gaussians.centre
    unwhiten = np.linalg.lstsq(centred @ gaussians.whitener, centred)[0]
    if exact := scores.shape[1] == 2:
        origin, onto, back = gaussians.centre, unwhiten, np.eye(2)
        points = features
    else:
        # The axes are the two directions along which the classes' means differ most.
        directions = np.linalg.svd(gaussians.means - gaussians.means.mean(axis=0))[2][:2].T
        onto = np.pad(directions, [(0, 0), (0, 2 - directions.shape[1])])
        origin, back = np.zeros(2), onto.T @ unwhiten
        points = centred @ gaussians.whitener @ onto
    margin = np.maximum(0.08 * np.ptp(points, axis=0), 0.1)
    bounds = np.array([points.min(axis=0) - margin, points.max(axis=0) + margin]).T
    centres = bounds[:, :1] + np.ptp(bounds, axis=1)[:, None] * (np.arange(_CELLS) + 0.5) / _CELLS
    grid = np.stack(np.meshgrid(*centres), axis=-1).reshape(-1, 2)
    logits = method.predict_log_proba(gaussians.centre + (grid - origin) @ back) + shift
    return Plane(
        exact=exact,
        bounds=bounds.tolist(),
        points=[(*point, label) for point, label in zip(points[:_MAX_POINTS].round(4).tolist(), y.tolist())],
        ellipses=[
            Ellipse(mean=(origin + mean @ onto).tolist(), covariance=(onto.T @ cov @ onto).tolist())
            for mean, cov in zip(gaussians.means, gaussians.covariances(method.shrinkage_))
        ],
        regions=logits.argmax(axis=1).reshape(_CELLS, _CELLS).tolist(),
    )
