"""Scores with llama.cpp's C interface.

The prefix is cached, and inputs and labels share batches as a trie.
"""

import logging
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
import torch

from benchmarks.gguf_file import write_gguf
from quadcal.arrays import Floats
from quadcal.backends.torch.readings import ContinuationReader
from quadcal.scoring.tree import Tokens, Tree

_MAX_TOKENS = 2048
_MAX_SEQUENCES = 128


def settings_to_try(model: Any, path: Path, kind: str) -> list["LlamaCpp"]:
    write_gguf(model, path, kind=kind)
    logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
    llama_cpp.llama_backend_init()
    loaded = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
    choices = product((128, 384), ((False, "F16"), (True, "F16")))
    return [LlamaCpp(loaded, model.config.vocab_size, tokens, *attention) for tokens, attention in choices]


class LlamaCpp:
    def __init__(self, model: Any, vocabulary: int, batch_tokens: int, flash: bool, cache: str) -> None:
        self.settings = f"{batch_tokens} tokens, {cache} cache{', flash attention' * flash}"
        self._vocabulary, self._batch_tokens = vocabulary, batch_tokens
        options = llama_cpp.llama_context_default_params()
        options.n_ctx = options.n_batch = _MAX_TOKENS
        options.n_seq_max, options.kv_unified = _MAX_SEQUENCES, True
        options.n_threads = options.n_threads_batch = torch.get_num_threads()
        options.flash_attn_type = int(flash)
        options.type_k = options.type_v = gguf.GGMLQuantizationType[cache]
        self._context = llama_cpp.llama_init_from_model(model, options)
        self._memory = llama_cpp.llama_get_memory(self._context)
        self._batch = llama_cpp.llama_batch_init(_MAX_TOKENS, 0, _MAX_SEQUENCES)
        self._prefix: Tokens = ()

    def __call__(self, trees: Sequence[Tree]) -> list[Floats]:
        return [sums for group in self._groups(trees) for sums in self._score(group)]

    def _groups(self, trees: Sequence[Tree]) -> Iterator[list[Tree]]:
        group: list[Tree] = []
        for tree in trees:
            too_many = (len(group) + 1) * len(_leaves(tree)) >= _MAX_SEQUENCES
            if group and (too_many or sum(map(len, group)) + len(tree) > self._batch_tokens):
                yield group
                group = []
            group.append(tree)
        yield group

    def _score(self, trees: list[Tree]) -> list[Floats]:
        if (prefix := trees[0].prefix) != self._prefix:
            llama_cpp.llama_memory_clear(self._memory, False)
            self._decode([(token, position, [0], False) for position, token in enumerate(prefix)])
            self._prefix = prefix
        # Sequence 0 is the prefix. Each leaf is a sequence, and a node belongs to all the leaves below it.
        entries, used = [], 1
        for tree in trees:
            leaves = _leaves(tree)
            for node, (token, depth, end) in enumerate(zip(tree.tokens, tree.depths, tree.ends)):
                below = range(*used + np.searchsorted(leaves, [node, end]))
                entries.append((int(token), len(prefix) + int(depth), list(below), node >= tree.stem - 1))
            used += len(leaves)
        for sequence in range(1, used):
            llama_cpp.llama_memory_seq_cp(self._memory, 0, sequence, -1, -1)
        self._decode(entries)
        shape = sum(read for *_, read in entries), self._vocabulary
        logits = torch.from_numpy(np.ctypeslib.as_array(llama_cpp.llama_get_logits(self._context), shape))
        for sequence in range(1, used):
            llama_cpp.llama_memory_seq_rm(self._memory, sequence, -1, -1)
        reader = ContinuationReader(trees, logits.device)
        reader(logits)
        return reader.sums()

    def _decode(self, entries: list[tuple[int, int, list[int], bool]]) -> None:
        batch = self._batch
        batch.n_tokens = len(entries)
        for index, (token, position, sequences, read) in enumerate(entries):
            batch.token[index], batch.pos[index], batch.logits[index] = token, position, read
            batch.n_seq_id[index], ids = len(sequences), batch.seq_id[index]
            for slot, sequence in enumerate(sequences):
                ids[slot] = sequence
        if status := llama_cpp.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode returned {status}")


def _leaves(tree: Tree) -> Any:
    return np.flatnonzero(tree.ends == np.arange(len(tree)) + 1)
