"""Defines the Prometheus metrics of this process."""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120, 600)
_SIZES = [2**power for power in range(15)]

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
LOGGED = Counter("quadcal_logged_rows", "Inputs that were chosen for logging.", ["result"])
RETRIES = Counter("quadcal_worker_retries", "Calls to the worker that were sent again.")
