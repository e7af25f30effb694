"""Keeps the start of a command, and Python's garbage collector, from wasting time on the libraries."""

import gc
import sys
from importlib import import_module


def collect_seldom() -> None:
    """Spare imports and batches the search for cycles, of which they make few."""
    gc.set_threshold(100_000)


def collect_as_server() -> None:
    """Collect cycles soon, since one may hold a large body, but never search the libraries again."""
    gc.freeze()
    gc.set_threshold(2000)


def import_methods() -> None:
    """Import the methods without pandas, which scikit-learn would load at a cost of 60 MB and 0.3 s."""
    if "pandas" not in sys.modules:
        sys.modules["pandas"] = None  # type: ignore[assignment]
        import_module("quadcal.methods")
        del sys.modules["pandas"]
