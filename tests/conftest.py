import gc
import logging
import os

import pytest
from hypothesis import settings

from quadcal.backends.local import load_scorer
from quadcal.service.service import Service
from quadcal.settings import ModelSettings
from quadcal.store.folder import FolderStore
from tests import tiny
from tests.cli.calls import Shell
from tests.servers import running_api

settings.register_profile("quick", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("quick")

for name in [name for name in os.environ if name.startswith("QUADCAL_")]:
    del os.environ[name]
# Without the instructions for bfloat16, a model runs in float32 on every x86 machine, as the tests expect.
os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"


def pytest_addoption(parser):
    parser.addoption(
        "--fuzz", type=int, default=4, help="How many requests Schemathesis makes up for a route."
    )


def pytest_collection_finish():
    # Otherwise each full collection of garbage would walk through torch, transformers and scikit-learn.
    gc.freeze()


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def encoder_folder(tmp_path_factory):
    return tiny.save_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def scorer(encoder_folder):
    return tiny.scorer(encoder=encoder_folder)


@pytest.fixture(scope="session")
def store_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="session")
def api(model_folder, encoder_folder, store_folder):
    """A client of a real server that has loaded the tiny model from its folder."""
    with running_api(
        store_folder, load_scorer(ModelSettings(model_folder, encoder=encoder_folder))
    ) as client:
        client.timeout = None
        yield client


@pytest.fixture
def quadcal(capfd, monkeypatch, tmp_path_factory):
    logger = logging.getLogger("quadcal")
    level = logger.level  # A command on a store lowers it.
    yield Shell(capfd, monkeypatch, tmp_path_factory.mktemp("shell"))
    logger.setLevel(level)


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
