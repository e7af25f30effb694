"""QuadCal: calibrated text classifiers from a language model and about 100 labelled examples.

The public Python surface is `quadcal.methods`. Every other module is internal.
"""

__version__ = "0.1.0"
