"""A short walk through each kind of task's life. `soak.py` takes a long one, on replicas that are killed."""

import os
from contextlib import ExitStack

import pytest

from quadcal.registry import log_files
from tests.life.walk import OPERATIONS, Walk
from tests.servers import running_api


class OneServer(ExitStack):
    def __init__(self, folder, scorer):
        super().__init__()
        self.folder, self.scorer = folder, scorer
        self.restart()

    def restart(self):
        self.close()
        log_files._parts.clear()
        self.request = self.enter_context(running_api(self.folder, self.scorer)).request

    def contents(self, _):
        return [(path, path.read_bytes()) for path in self.folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("seed", range(int(os.environ.get("WALKS", "1"))))
@pytest.mark.parametrize("kind", ["classification", "multilabel"])
def test_the_four_rules_hold_after_any_operations(tmp_path, scorer, monkeypatch, kind, seed):
    monkeypatch.setattr(log_files, "PART_ROWS", 100)
    with OneServer(tmp_path, scorer) as server:
        walk = Walk(server, "t", kind, seed)
        for _ in range(30):
            walk.step()
        for name in [name for name in OPERATIONS if name not in walk.done] + ["erase", "refit"]:
            walk.step(name)
