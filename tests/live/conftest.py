"""A server of its own for each test, with a task that logs every input."""

import pytest

from quadcal.client import Client
from tests import data
from tests.calls import TEMPLATE
from tests.servers import running_api
from tests.tiny import TICKETS


@pytest.fixture
def api(tmp_path, scorer):
    with running_api(tmp_path, scorer) as api:
        yield api


@pytest.fixture
def client(api):
    with Client(str(api.base_url), retries=0) as client:
        yield client


@pytest.fixture
def texts(client):
    client.fit(TICKETS[:24], task_id="t", prompt=TEMPLATE, method="quadcal")
    client.set_logging("t", 1)
    return client


@pytest.fixture
def scores(client):
    client.fit(data.rows([40, 40, 40]), task_id="t", method="quadcal")
    client.set_logging("t", 1)
    return client
