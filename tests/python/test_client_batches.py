"""A large input is split into batches, and long lists are read page by page."""

import json

import httpx
import pytest

from quadcal import Client, errors
from quadcal.limits import Limits
from tests import data
from tests.servers import running_api

ROWS = data.rows([13, 12])


class Watching(httpx.HTTPTransport):
    """Notes the size of each batch that succeeds, and then calls `after`."""

    def __init__(self):
        super().__init__()
        self.sizes, self.after = [], lambda request: None

    def handle_request(self, request):
        response = super().handle_request(request)
        if request.method == "POST" and response.is_success and b'"inputs"' in request.read():
            self.sizes.append(len(json.loads(request.content)["inputs"]))
        self.after(request)
        return response


@pytest.fixture(scope="module")
def server(tmp_path_factory, scorer):
    limits = Limits(max_inputs=10, max_text_chars=2**19, max_body_mb=1, max_answer_mb=1)
    with running_api(tmp_path_factory.mktemp("store"), scorer, limits) as server:
        for method in ("none", "bc"):
            server.post(
                "/calibrators", json={"task_id": "t", "examples": ROWS, "method": method}
            ).raise_for_status()
        server.post("/calibrators", json={"task_id": "texts", "labels": ["a", "b"], "method": "none"})
        yield server


@pytest.fixture
def transport():
    return Watching()


@pytest.fixture
def client(server, transport):
    with Client(str(server.base_url), transport=transport) as client:
        yield client
    server.put("/calibrators/t/active", json={"version": 2})


def test_one_version_answers_every_batch(server, client, transport):
    whole = client.predict("t", ROWS[:10], defer=False)
    transport.after = lambda _: server.put("/calibrators/t/active", json={"version": 1})
    batched = client.predict("t", iter(ROWS[:10]), batch_rows=4, defer=False)
    for each in whole["predictions"]:
        each["novelty"] = pytest.approx(each["novelty"], abs=1e-4)
    assert batched == whole
    assert (transport.sizes, [each["code"] for each in whole["warnings"]]) == ([10, 4, 4, 2], ["no_student"])


def test_a_batch_over_the_servers_limits_is_halved(client, transport):
    numbered = [row | {"id": n} for n, row in enumerate(ROWS)]
    assert [each["id"] for each in client.predict("t", numbered)["predictions"]] == list(range(25))
    assert transport.sizes == [7, 7, 7, 4]
    assert len(client.predict("t", [row | {"note": "x" * 400_000} for row in ROWS[:4]])["predictions"]) == 4
    receipt = client.add_to_pool("texts", [*map(str, range(20)), "3", " "])
    assert (receipt["accepted"], receipt["duplicates"], receipt["size"]) == (20, 1, 20)
    assert receipt["warnings"][0]["detail"].endswith("no text: inputs[21].")


def test_messages_count_from_the_first_input(client, transport):
    with pytest.raises(errors.InvalidInput, match=r"inputs\[5\] must have them") as raised:
        client.predict("t", [*ROWS[:5], "text"], batch_rows=2)
    assert "inputs[5]" in raised.value.detail
    with pytest.raises(errors.InvalidInput, match=r"^inputs\[5\]"):
        client.predict("t", [*ROWS[:5], ["a", "list"]], batch_rows=2)
    transport.sizes.clear()
    with pytest.raises(errors.InvalidInput, match=r"inputs\[7\]\.note has"):
        client.predict("t", [*ROWS[:7], ROWS[7] | {"note": "x" * 600_000}], batch_rows=4)
    assert transport.sizes == [4]
    warnings = client.predict("t", [row | {"text": "x"} for row in ROWS[:4]], batch_rows=2)["warnings"]
    assert [each["detail"][:22] for each in warnings] == ["In inputs[0:2]: 2 rows", "In inputs[2:4]: 2 rows"]
    with pytest.raises(errors.InvalidInput, match="batch_rows"):
        client.predict("t", ROWS, batch_rows=0)
    assert client.predict("t", [])["predictions"] == []


def test_a_batch_mean_covers_all_the_inputs(client, transport):
    client.predict("t", ROWS[:10], batch_rows=2, batch_mean="request")
    whole = client.predict("t", ROWS[:10], batch_mean="running")["running_mean"]
    split = client.predict("t", ROWS[:10], batch_rows=4, batch_mean="running")["running_mean"]
    assert (split["mean"], split["count"]) == (pytest.approx(whole["mean"]), 10)
    assert transport.sizes == [10, 10, 4, 4, 2]
    assert client.predict("t", ROWS, batch_mean="running")["running_mean"]["count"] == 25
    with pytest.raises(errors.InvalidInput, match="--max-inputs") as raised:
        client.predict("t", ROWS, batch_mean="request")
    assert raised.value.params == {"setting": "max_inputs", "limit": 10}


def test_every_page_comes_from_one_version(server, client, transport):
    rows = [row | {"id": f"{n}" * 300_000} for n, row in enumerate(ROWS[:6])]
    client.fit(rows[:2], task_id="long", method="bc")
    for start in (2, 4):
        client.refit("long", rows[start : start + 2])
        client.feedback("long", rows[start : start + 2])
    requests = []

    def roll_back(request):
        requests.append(request.url.path.rpartition("/")[2])
        server.put("/calibrators/long/active", json={"version": 1})

    transport.after = roll_back
    assert sorted(own["id"][0] for own in client.examples("long", flat=True)) == list("012345")
    assert [own["id"][0] for own in client.feedback_rows("long")] == list("2345")
    assert (requests.count("examples"), requests.count("rows")) == (2, 2)
