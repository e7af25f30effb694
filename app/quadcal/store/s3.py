"""Implements the store in an S3 bucket. Credentials, region and endpoint come from the AWS_* variables."""

import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta

import obstore.store
from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError

from quadcal.errors import Unavailable
from quadcal.store.base import MANIFEST, VERSIONS, Listing, Store

# S3 cannot rename, so a writer first claims a folder by creating this file, and writes the manifest last.
_CLAIM, _CLAIMED = "claim", b"1"
# A writer that has just found its claim intact gets this long to write its manifest.
_MANIFEST_S = 5
# AWS answers a request in the wrong region with a redirect to nowhere, which obstore reports in these words.
_WRONG_REGION = ("redirect without LOCATION", "PermanentRedirect", "IllegalLocationConstraintException")


class S3Store(Store):
    refresh_s = 1.0

    def __init__(self, url: str) -> None:
        self._locks = [threading.Lock() for _ in range(32)]
        endpoints = (os.environ.get(f"AWS_ENDPOINT{end}", "") for end in ("", "_URL", "_URL_S3"))
        with _s3_errors("open the store"):
            self._bucket = obstore.store.S3Store.from_url(
                url.rstrip("/"),
                client_options={
                    "allow_http": any(endpoint.startswith("http://") for endpoint in endpoints),
                    "connect_timeout": timedelta(seconds=3),
                    "timeout": timedelta(seconds=30),
                },
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
            )
            # A wrong bucket or key should stop the server now.
            next(iter(self._bucket.list(chunk_size=1)), None)

    def add(self, task_id: str, files: Mapping[str, bytes], series: str = VERSIONS) -> int:
        # Some servers make the loser of a race wait for seconds, so a process does not race itself.
        with self._locks[hash(task_id) % len(self._locks)]:
            return super().add(task_id, files, series)

    def listing(self, task_id: str) -> Listing:
        stamps: dict[str, str | None] = {}
        with _s3_errors("read the store"):
            for found in (each for page in self._bucket.list(task_id) for each in page):
                name, _, file = found["path"].removeprefix(f"{task_id}/").partition("/")
                stamps[name] = found["e_tag"] or "there" if file == MANIFEST else stamps.get(name)
                if name >= "e":
                    break  # The rows may be many files, and the versions and all records sort before them.
        return Listing(stamps)

    def _create(self, path: str, files: Mapping[str, bytes]) -> bool:
        if not self._put_new(f"{path}/{_CLAIM}", _CLAIMED):
            return False
        if self._put_new(f"{path}/{_CLAIM}", _CLAIMED):
            detail = (
                "This S3 server ignores If-None-Match, so two fits could overwrite each other. Upgrade it."
            )
            raise Unavailable("store_failed", detail)
        for name in files.keys() - {MANIFEST}:
            self._put(f"{path}/{name}", files[name])
        if self._get(f"{path}/{_CLAIM}") != _CLAIMED:
            self._erase_all_but_claim(path)
            return False
        self._put(f"{path}/{MANIFEST}", files[MANIFEST])
        return True

    def erase_unfinished(self, task_id: str) -> None:
        listing = self.listing(task_id)
        paths = [f"{task_id}/{number}" for number in set(listing.taken()).difference(listing.numbers())]
        paths = [path for path in paths if self._names(path) != [_CLAIM]]
        for path in paths:
            self._put(f"{path}/{_CLAIM}", b"0")
        time.sleep(_MANIFEST_S if paths else 0)
        for path in paths:
            if self._get(f"{path}/{MANIFEST}") is None:
                self._erase_all_but_claim(path)

    def _erase_all_but_claim(self, path: str) -> None:
        for name in set(self._names(path)) - {_CLAIM}:
            self._erase(f"{path}/{name}")

    def _put_new(self, path: str, content: bytes) -> bool:
        with _s3_errors("write to the store"):
            try:
                self._bucket.put(path, content, mode="create")
            except (AlreadyExistsError, PreconditionError):
                return False
        return True

    def _swap(self, path: str, expected: bytes, content: bytes) -> bool:
        with _s3_errors("write to the store"), suppress(FileNotFoundError, PreconditionError):
            found = self._bucket.get(path)
            e_tag = found.meta["e_tag"]
            if bytes(found.bytes()) == expected:
                self._require_if_match(path)
                self._bucket.put(path, content, mode={"e_tag": e_tag})
                return True
        return False

    def _require_if_match(self, beside: str) -> None:
        """Refuse a server that would replace a file which has changed or gone since it was read."""
        with suppress(FileNotFoundError, PreconditionError):
            self._bucket.put(probe := beside + ".probe", b"", mode={"e_tag": '"0"'})
            self._bucket.delete(probe)
            detail = "This S3 server ignores If-Match, so erased data could come back. Upgrade it."
            raise Unavailable("store_failed", detail)

    def _put(self, path: str, content: bytes) -> None:
        with _s3_errors("write to the store"):
            self._bucket.put(path, content)

    def _get(self, path: str) -> bytes | None:
        with _s3_errors("read the store"), suppress(FileNotFoundError):
            return bytes(self._bucket.get(path).bytes())
        return None

    def _names(self, folder: str) -> list[str]:
        with _s3_errors("read the store"):
            found = self._bucket.list_with_delimiter(folder or None)
        paths = [*found["common_prefixes"], *(each["path"] for each in found["objects"])]
        return [path.rpartition("/")[2] for path in paths]

    def _erase(self, path: str) -> None:
        with _s3_errors("delete from the store"):
            inside = [each["path"] for page in self._bucket.list(path) for each in page]
            with suppress(FileNotFoundError):
                self._bucket.delete(inside or path)


@contextmanager
def _s3_errors(action: str) -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError, ValueError) as error:
        raise Unavailable("store_failed", f"Could not {action} in S3: {_cause(error)}.") from error


def _cause(error: Exception) -> str:
    """Return the cause of a failure and what to do. The whole message has addresses and signatures."""
    message = str(error)
    causes = re.findall(r"(?<=<Code>)\w+|status code: \d+|timed out|error sending request", message)
    cause = ", ".join(dict.fromkeys(causes))
    if region := re.search(r"<Region>([\w-]{1,40})</Region>", message):
        return f"the bucket is in the region {region[1]}. Set AWS_REGION to that"
    if any(sign in message for sign in _WRONG_REGION):
        return "the bucket is in another region. Set AWS_REGION to the bucket's region"
    if "error sending request" in causes or not causes:
        return f"{cause or type(error).__name__}. Check --store, AWS_ENDPOINT_URL and the AWS_* credentials"
    return cause
