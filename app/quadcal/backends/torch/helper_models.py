"""Loads each helper model when it is first needed, and unloads those used least to stay within a budget."""

import logging
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache

import torch
from cachetools import LRUCache
from transformers import AutoModel, AutoModelForCausalLM

from quadcal.backends.torch.helper import HelperModel
from quadcal.backends.torch.loading import load, loading_helper
from quadcal.backends.torch.pairs import PairModel
from quadcal.backends.torch.sources import revision_of
from quadcal.errors import InvalidInput
from quadcal.failures import NoEncoder
from quadcal.limits import MB
from quadcal.scoring.base import EmbeddingQuery, ModelIdentity
from quadcal.settings import DEFAULT_STUDENT_ENCODER, HELPER_SETTINGS, PAIR_ROLES, ModelSettings, Role

logger = logging.getLogger(__name__)


class HelperModels:
    """Offers the helper models that the settings name. Many threads may use it at once."""

    def __init__(self, settings: ModelSettings, device: torch.device) -> None:
        self._names, self._device = settings.helpers(), device
        self._encoder_named = bool(settings.encoder)
        budget = settings.helper_memory_mb * MB
        # A model that is larger than the whole budget stays loaded alone.
        self._loaded: LRUCache[tuple[str, bool, bool], HelperModel] = LRUCache(
            budget, lambda m: min(m.bytes, budget)
        )
        # These encoders' own pooling is the plain one, so one copy serves both kinds of query.
        self._plain: set[str] = set()
        self._lock = threading.Lock()
        self._loading = {name: threading.Lock() for name in self._names.values()}
        self._revision = cache(revision_of)

    def name(self, role: Role) -> str:
        """Return the model for that role. The main encoder stands in if there is no multilingual one."""
        if role not in (*self._names, "encoder", "multilingual"):
            title, flag = (HELPER_SETTINGS[role].replace("_", gap) for gap in " -")
            raise NoEncoder(f"This needs the {title}, but the worker has none. See --{flag}.")
        if name := self._names.get(role) or self._names.get("encoder"):
            return name
        raise NoEncoder("This needs a sentence encoder, but the worker runs with --encoder none.")

    def student_encoders(self, multilingual: bool) -> list[str]:
        """Return the models that a student may start from, with the best first."""
        encoder = self.name("multilingual" if multilingual else "encoder")
        if self._encoder_named or encoder != self._names["encoder"]:
            return [encoder]
        return [DEFAULT_STUDENT_ENCODER, encoder]

    def get(self, query: EmbeddingQuery) -> HelperModel:
        """Return the model that the query asks for. It loads on the caller's thread, so scoring goes on."""
        pairs = query.role in PAIR_ROLES
        name = (None if pairs else self._encoder_like(query.like)) or self.name(query.role)
        with self._loading[name]:
            with self._lock:
                model = self._loaded.get(self._key(name, pairs, query.own_pooling))
            return model or self._load(name, pairs, query.own_pooling)

    def _load(self, name: str, pairs: bool, own_pooling: bool) -> HelperModel:
        model: HelperModel
        with loading_helper():
            if pairs:
                model = PairModel(name, self._device)
            else:
                # sentence-transformers takes seconds to import, which a worker with no encoder is spared.
                from quadcal.backends.torch.encoder import SentenceEncoder

                model = SentenceEncoder(name, self._device, own_pooling)
        with self._lock:
            if model.pools_plainly:
                self._plain.add(name)
            self._loaded[self._key(name, pairs, own_pooling)] = model
        logger.info("Loaded the helper model %s, whose weights take %d MB", name, model.bytes // MB)
        return model

    def _key(self, name: str, pairs: bool, own_pooling: bool) -> tuple[str, bool, bool]:
        return name, pairs, pairs or (own_pooling and name not in self._plain)

    def _encoder_like(self, identity: ModelIdentity | None) -> str | None:
        """Return the encoder on offer that has this name or, as a folder may have moved, this revision."""
        encoders = [name for role, name in self._names.items() if role not in PAIR_ROLES]
        if identity is None:
            return None
        if identity.name in encoders:
            return identity.name
        for name in encoders:
            with suppress(InvalidInput):
                if self._revision(name) == identity.revision:
                    return name
        return None


def download_models(settings: ModelSettings) -> Iterator[str]:
    """Load each model once on the CPU, which fetches just the files that it needs, and yield its name."""
    if settings.model != "none":
        load(AutoModelForCausalLM, settings.model, settings.revision, torch.bfloat16)
        yield settings.model
    helpers = HelperModels(replace(settings, helper_memory_mb=1), torch.device("cpu"))
    for role, name in settings.helpers().items():
        helpers.get(EmbeddingQuery.of(role, None, []))
        yield name
    if not settings.encoder and settings.second_encoder:
        load(AutoModel, DEFAULT_STUDENT_ENCODER, None, torch.float32)
        yield DEFAULT_STUDENT_ENCODER
