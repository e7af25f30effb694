"""Defines `Client`, which runs the routes' methods to their end on the caller's thread."""

import time
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self

import httpx

from .connection import Connection, T, open_http
from .routes import Routes

P = ParamSpec("P")


class _BlockingConnection(Connection):
    def __init__(self, http: httpx.Client, retries: int) -> None:
        super().__init__(http, retries)
        self._http = http

    async def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        return self._http.request(method, path, **options)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def run(self, work: Callable[[], T]) -> T:
        return work()


def _blocking(
    method: Callable[Concatenate[Routes, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    """Return a plain method with the same signature. It needs no event loop, and works inside one."""

    @wraps(method, assigned=("__name__", "__doc__", "__annotations__"))
    def run(self: "Client", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            # A blocking connection never suspends, so the coroutine ends in its first step.
            method(self._routes, *arguments, **keywords).send(None)
        except StopIteration as end:
            return end.value
        raise RuntimeError(f"{method.__name__} awaited something other than its connection.")

    run.__qualname__ = f"Client.{method.__name__}"
    return run


class Client:
    """Calls a QuadCal server. One client may be shared between threads.

    The keyword `settings` of a method are the keys of its route's JSON body.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float | None = 600,
        retries: int = 4,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        """Create a client. `url` and `api_key` default to QUADCAL_URL and QUADCAL_API_KEY."""
        self._http = open_http(httpx.Client, url, api_key, timeout, transport)
        self._routes = Routes(_BlockingConnection(self._http, retries))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections."""
        self._http.close()

    fit = _blocking(Routes.fit)
    start_fit = _blocking(Routes.start_fit)
    dry_run = _blocking(Routes.dry_run)
    preview = _blocking(Routes.preview)
    refit = _blocking(Routes.refit)
    start_refit = _blocking(Routes.start_refit)
    distill = _blocking(Routes.distill)
    start_distill = _blocking(Routes.start_distill)
    export_onnx = _blocking(Routes.export_onnx)
    export_version = _blocking(Routes.export_version)
    import_version = _blocking(Routes.import_version)
    wait = _blocking(Routes.wait)
    jobs = _blocking(Routes.jobs)
    job = _blocking(Routes.job)
    cancel = _blocking(Routes.cancel)
    predict = _blocking(Routes.predict)
    predict_frame = _blocking(Routes.predict_frame)
    classify = _blocking(Routes.classify)
    score = _blocking(Routes.score)
    evaluate = _blocking(Routes.evaluate)
    estimate = _blocking(Routes.estimate)
    feedback = _blocking(Routes.feedback)
    feedback_status = _blocking(Routes.feedback_status)
    feedback_rows = _blocking(Routes.feedback_rows)
    remove_feedback = _blocking(Routes.remove_feedback)
    clear_feedback = _blocking(Routes.clear_feedback)
    add_to_pool = _blocking(Routes.add_to_pool)
    pool = _blocking(Routes.pool)
    clear_pool = _blocking(Routes.clear_pool)
    suggest = _blocking(Routes.suggest)
    to_label = _blocking(Routes.to_label)
    ask = _blocking(Routes.ask)
    question_models = _blocking(Routes.question_models)
    set_logging = _blocking(Routes.set_logging)
    logging = _blocking(Routes.logging)
    live = _blocking(Routes.live)
    events = _blocking(Routes.events)
    key = _blocking(Routes.key)
    drift = _blocking(Routes.drift)
    examples = _blocking(Routes.examples)
    plane = _blocking(Routes.plane)
    calibrators = _blocking(Routes.calibrators)
    get = _blocking(Routes.get)
    interface = _blocking(Routes.interface)
    versions = _blocking(Routes.versions)
    activate = _blocking(Routes.activate)
    erase = _blocking(Routes.erase)
    delete = _blocking(Routes.delete)
    delete_version = _blocking(Routes.delete_version)
    prune = _blocking(Routes.prune)
    methods = _blocking(Routes.methods)
    health = _blocking(Routes.health)
    ready = _blocking(Routes.ready)
    metrics = _blocking(Routes.metrics)
