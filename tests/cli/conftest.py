import logging

import pytest

from tests.cli.calls import Shell


@pytest.fixture
def quadcal(capfd, monkeypatch, tmp_path_factory):
    logger = logging.getLogger("quadcal")
    level = logger.level  # A command on a store lowers it.
    yield Shell(capfd, monkeypatch, tmp_path_factory.mktemp("shell"))
    logger.setLevel(level)


@pytest.fixture
def served(api, monkeypatch):
    """Commands work on the shared server."""
    monkeypatch.setenv("QUADCAL_URL", str(api.base_url))
