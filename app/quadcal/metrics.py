"""The Prometheus metrics of this process."""

import threading
from collections.abc import Mapping, Sequence

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120, 600)
_SIZES = [2**power for power in range(15)]
_MAX_LABEL_SERIES = 10_000

REQUESTS = Counter("quadcal_requests", "Requests answered.", ["method", "route", "status"])
LATENCY = Histogram(
    "quadcal_request_duration_seconds", "Time to answer.", ["method", "route"], buckets=_SECONDS
)
QUEUE = Gauge("quadcal_queue_length", "Requests or jobs that are waiting or running.", ["queue"])
INFLIGHT_BYTES = Gauge("quadcal_inflight_bytes", "Large request bodies held in memory.")
JOBS = Counter("quadcal_jobs", "Jobs that this process ended.", ["status"])
QUERY_ROWS = Histogram("quadcal_query_batch_size", "Inputs in one query to the scorer.", buckets=_SIZES[:8])
BATCH_SIZE = Histogram("quadcal_batch_size", "Inputs in one pass of the model.", buckets=_SIZES[:10])
BATCH_TOKENS = Histogram("quadcal_batch_tokens", "Tokens in one pass of the model.", buckets=_SIZES[3:])
CACHE = Counter("quadcal_cache_lookups", "Lookups of calibrators and prompt prefixes.", ["cache", "result"])
LOADED_BYTES = Gauge("quadcal_loaded_calibrator_bytes", "Calibrators held in memory.")
STALE = Counter("quadcal_store_refresh_failures", "Times that predictions went on without the store.")
RETRIES = Counter("quadcal_worker_retries", "Calls to the worker that were sent again.")
_PREDICTIONS = Counter("quadcal_predictions", "Predictions made.", ["task", "label"])

_DRIFT = [
    Gauge(f"quadcal_drift_{name}", about, ["task", "signal"])
    for name, about in (
        ("live", "Over the last day. For label_shares, the distance from the expected ones."),
        ("expected", "What the estimate set gave."),
        ("detected", "1 if the signal has moved by more than chance explains."),
    )
]

_drift_series: set[tuple[str, str]] = set()
_series: set[tuple[str, str]] = set()
_lock = threading.Lock()


def count_predictions(task_id: str, counts: Mapping[str, int]) -> None:
    """Past a fixed number of series, further tasks and labels are counted under empty names."""
    with _lock:
        for label, count in counts.items():
            series = task_id, label[:100]
            if len(_series) < _MAX_LABEL_SERIES:
                _series.add(series)
            _PREDICTIONS.labels(*(series if series in _series else ("", ""))).inc(count)


def show_drift(task_id: str, signals: Mapping[str, Sequence[float | None]]) -> None:
    with _lock:
        for signal, values in signals.items():
            if len(_drift_series) < _MAX_LABEL_SERIES or (task_id, signal) in _drift_series:
                _drift_series.add((task_id, signal))
                for gauge, value in zip(_DRIFT, values):
                    gauge.labels(task_id, signal).set(float("nan") if value is None else value)


def forget_task(task_id: str) -> None:
    with _lock:
        for known, families in ((_series, [_PREDICTIONS]), (_drift_series, _DRIFT)):
            for series in [series for series in known if series[0] == task_id]:
                known.remove(series)
                for family in families:
                    family.remove(*series)
