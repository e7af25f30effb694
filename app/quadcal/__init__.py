"""QuadCal makes calibrated text classifiers from a language model and about 100 labelled examples.

The public Python surface is `Client`, `AsyncClient`, `Classifier`, and the modules `methods`, `errors` and
`answers`.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from quadcal.classifier import Classifier
    from quadcal.client import AsyncClient, Client
    from quadcal.errors import QuadCalError

__all__ = ["AsyncClient", "Classifier", "Client", "QuadCalError"]
__version__ = "0.1.0"

_MODULES = {"AsyncClient": "client", "Classifier": "classifier", "Client": "client", "QuadCalError": "errors"}

# What the dependencies would otherwise do unasked. Most read their variable once, when they are imported, so
# this is the only place that is early enough for the servers, the command line and the library alike.
_ENVIRONMENT = {
    # ONNX Runtime would send events and a device ID to its maker.
    "ORT_DISABLE_TELEMETRY": "1",
    # huggingface_hub, hf-xet, transformers and kernels would report on the machine and on each download.
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # transformers would ask a service to convert a model that has no safetensors, and send it the token.
    "DISABLE_SAFETENSORS_CONVERSION": "1",
    # transformers would download compiled kernels, and run them.
    "USE_HUB_KERNELS": "0",
    # Ray would report on the cluster.
    "RAY_USAGE_STATS_ENABLED": "0",
    # torch would compile some products with Triton, which fails on a machine with no C compiler.
    "TORCH_DISABLE_NATIVE_JIT": "1",
}


def _set_environment() -> None:
    """Set each of those variables that the user has not set."""
    unset = {name: value for name, value in _ENVIRONMENT.items() if name not in os.environ}
    os.environ.update(unset)
    # A program may have imported these two before QuadCal, when their variables were not yet set.
    if "ORT_DISABLE_TELEMETRY" in unset and (onnxruntime := sys.modules.get("onnxruntime")):
        onnxruntime.disable_telemetry_events()
    if "HF_HUB_DISABLE_TELEMETRY" in unset and (hub := sys.modules.get("huggingface_hub.constants")):
        vars(hub)["HF_HUB_DISABLE_TELEMETRY"] = True


_set_environment()


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that the client loads neither scikit-learn nor torch."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"quadcal.{_MODULES[name]}"), name)
