"""Finds a model's files: in a folder, in the hub's cache, or on the hub."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import transformers
from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import RemoteEntryNotFoundError

from quadcal.backends.torch.devices import first_line, is_out_of_memory
from quadcal.errors import InvalidInput, QuadCalError
from quadcal.settings import PINNED_REVISIONS

logger = logging.getLogger(__name__)

_MODEL_FILES = {".safetensors", ".bin", ".json", ".model", ".txt"}
# Every model has one of these. A sentence encoder need not be built on transformers.
_CONFIGS = "config.json", "modules.json"
_HUB_TIMEOUT_S = 3


class Source(NamedTuple):
    path: str  # This is a folder, or a hub name if files may still have to be downloaded.
    folder: Path  # This holds the files, once they have been downloaded.
    revision: str  # This identifies the model: it is the hub's commit, or a digest of a folder's files.
    arguments: dict[str, Any]  # These go with `path` to `from_pretrained`.


@contextmanager
def model_source(name: str, revision: str | None, reader: type) -> Iterator[Source]:
    """Say where the class `reader` should load the model from, and explain any failure of the block.

    A model that has loaded before is read from its folder in the cache, with no call to the hub. Given a hub
    name, the libraries make calls even for a cached commit, and wait on them without a limit.

    The cache does not show whether it has all of a model's files, and the libraries silently do without
    some, such as a chat template. So each reader leaves a mark beside the files once it has fetched them all.
    """
    with _explaining_errors(name):
        if Path(name).is_dir():
            yield _local(Path(name), _folder_digest(Path(name)))
            return
        revision, mark = revision or PINNED_REVISIONS.get(name), f".quadcal-{reader.__name__}"
        config = _cached_config(name, revision)
        if config and (config.with_name(mark).exists() or not _hub_answers(name, revision, config.name)):
            try:
                yield _local(config.parent, config.parent.name)
            except OSError:  # A file is missing, which the next attempt may be able to download.
                with suppress(OSError):
                    config.with_name(mark).unlink()
                raise
            return
        folder = _download_config(name, revision).parent
        yield Source(name, folder, folder.name, {"trust_remote_code": False, "revision": folder.name})
        with suppress(OSError):  # The cache may be read-only.
            (folder / mark).touch()


def revision_of(name: str) -> str:
    """Return the revision of a model, without loading it."""
    with _explaining_errors(name):
        if Path(name).is_dir():
            return _folder_digest(Path(name))
        pinned = PINNED_REVISIONS.get(name)
        return pinned or (_cached_config(name, None) or _download_config(name, None)).parent.name


@contextmanager
def _explaining_errors(name: str) -> Iterator[None]:
    transformers.logging.set_verbosity_error()
    try:
        yield
    except QuadCalError:
        raise
    except ImportError as error:
        detail = f"{name!r} needs a package that is not installed: {first_line(error)}."
        raise InvalidInput("model_not_loaded", detail) from error
    except Exception as error:  # The hub, safetensors and transformers share no base exception.
        if is_out_of_memory(error):
            hint = "Free some memory, or choose a smaller model."
            raise InvalidInput("model_too_large", f"{name!r} does not fit in memory.", hint=hint) from None
        detail = f"Cannot load {name!r}, which must be a hub name or a model's folder: {first_line(error)}."
        raise InvalidInput("model_not_loaded", detail) from error


def _local(folder: Path, revision: str) -> Source:
    return Source(str(folder), folder, revision, {"trust_remote_code": False, "local_files_only": True})


def _cached_config(name: str, revision: str | None) -> Path | None:
    found = (try_to_load_from_cache(name, file, revision=revision) for file in _CONFIGS)
    return next((Path(path) for path in found if isinstance(path, str)), None)


def _download_config(name: str, revision: str | None) -> Path:
    try:
        return Path(hf_hub_download(name, _CONFIGS[0], revision=revision))
    except RemoteEntryNotFoundError:
        return Path(hf_hub_download(name, _CONFIGS[1], revision=revision))


def _hub_answers(name: str, revision: str | None, file: str) -> bool:
    try:
        get_hf_file_metadata(hf_hub_url(name, file, revision=revision), timeout=_HUB_TIMEOUT_S)
    except Exception as error:  # The hub and its HTTP client share no base exception.
        logger.warning("%s is read from the cache as it is, without the hub: %s.", name, first_line(error))
        return False
    return True


def _folder_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    # A sentence encoder that is not built on transformers may keep all its files in folders of their own.
    for path in sorted(folder.glob("*" if (folder / "config.json").exists() else "**/*")):
        if path.suffix in _MODEL_FILES:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]
