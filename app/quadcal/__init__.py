"""QuadCal makes calibrated text classifiers from a language model and about 100 labelled examples.

The public Python surface is `Client`, `AsyncClient`, `Classifier`, and the modules `methods`, `errors` and
`answers`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from quadcal.classifier import Classifier
    from quadcal.client import AsyncClient, Client
    from quadcal.errors import QuadCalError

__all__ = ["AsyncClient", "Classifier", "Client", "QuadCalError"]
__version__ = "0.1.0"

_MODULES = {"AsyncClient": "client", "Classifier": "classifier", "Client": "client", "QuadCalError": "errors"}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that the client loads neither scikit-learn nor torch."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"quadcal.{_MODULES[name]}"), name)
