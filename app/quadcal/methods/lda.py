"""Linear discriminant analysis: QuadCal with one covariance for all classes."""

from dataclasses import dataclass

from quadcal.methods.quadcal import POOLED, GaussianMethod, Normalize, Temperature


@dataclass(repr=False, eq=False)
class LDA(GaussianMethod):
    """A Gaussian for each class over the label scores, all with the pooled covariance."""

    name = "lda"
    chooses = ("temperature",)
    shrinkage = POOLED

    temperature: Temperature = "auto"
    normalize: Normalize = False
