import pytest

from quadcal.service.service import Service
from quadcal.store.folder import FolderStore


class Counting:
    """Notes each call that reaches the scorer."""

    def __init__(self, scorer):
        self.scorer, self.calls = scorer, []

    def __getattr__(self, name):
        self.calls.append(name)
        return getattr(self.scorer, name)


@pytest.fixture
def counting(scorer):
    return Counting(scorer)


@pytest.fixture
def service(tmp_path, counting):
    return Service(FolderStore(tmp_path), counting)
