import pytest


@pytest.fixture
def served(api, monkeypatch):
    """Commands work on the shared server."""
    monkeypatch.setenv("QUADCAL_URL", str(api.base_url))
