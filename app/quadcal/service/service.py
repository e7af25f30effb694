"""The resources that every use case works with."""

import threading
from typing import TYPE_CHECKING

from cachetools import LRUCache

from quadcal.limits import DEFAULT_LIMITS, MB, Limits
from quadcal.registry.registry import Registry
from quadcal.scoring.base import Scorer
from quadcal.service.pending import PendingRows
from quadcal.store.base import Store
from quadcal.traffic import TrafficCounts

if TYPE_CHECKING:
    from quadcal.pipeline.questions import Prepared

_QUESTION_BYTES = 32 * MB


class Service:
    """Holds a store, a scorer and limits. The use cases block, and many threads may run them at once."""

    def __init__(self, store: Store, scorer: Scorer | None, limits: Limits = DEFAULT_LIMITS) -> None:
        self.store, self.scorer, self.limits = store, scorer, limits
        self.registry = Registry(store, scorer, limits.max_loaded_mb)
        self.traffic = TrafficCounts()
        self.pending = PendingRows()
        self.questions: LRUCache[tuple[bytes, bool], Prepared] = LRUCache(
            _QUESTION_BYTES, lambda prepared: min(prepared.size, _QUESTION_BYTES)
        )
        self.lock = threading.Lock()  # It guards that cache.
