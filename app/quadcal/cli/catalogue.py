"""Reads the list of tasks and versions, from a server or straight from a store."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from quadcal.cli.connecting import RemoteSettings, connect
from quadcal.settings import StoreSettings

if TYPE_CHECKING:
    from quadcal.client import Client


class StoreCatalogue:
    """Answers as a `Client` would. It needs neither the API nor the methods, which take seconds to import."""

    def __init__(self, storage: StoreSettings) -> None:
        from quadcal.service import catalogue
        from quadcal.service.service import Service
        from quadcal.store.opening import open_store

        self._catalogue, self._service = catalogue, Service(open_store(storage.store, create=False), None)

    def calibrators(self) -> list[Any]:
        return self._catalogue.list_tasks(self._service, "", sys.maxsize).model_dump(mode="json")["items"]

    def get(self, task_id: str, version: int | None = None) -> Any:
        return self._catalogue.describe(self._service, task_id, version).model_dump(mode="json")

    def versions(self, task_id: str) -> list[Any]:
        page = self._catalogue.list_versions(self._service, task_id, 0, sys.maxsize)
        return page.model_dump(mode="json")["items"]


@contextmanager
def open_catalogue(remote: RemoteSettings, storage: StoreSettings) -> Iterator["Client | StoreCatalogue"]:
    if remote.url:
        with connect(remote, storage) as client:
            yield client
    else:
        yield StoreCatalogue(storage)
