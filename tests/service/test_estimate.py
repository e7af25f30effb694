"""Estimating a batch's shares through the service."""

import json

import numpy as np
import pytest

from quadcal.client import Client
from quadcal.errors import InvalidInput
from tests.pipeline.test_features import judged
from tests.servers import running_api
from tests.tiny import TICKETS

BATCH = judged(4500)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with running_api(tmp_path_factory.mktemp("store"), None) as api, Client(str(api.base_url)) as client:
        client.url = str(api.base_url)
        client.fit(BATCH[:100], task_id="t")
        yield client


def holds(found, rows):
    share = found["shares"]["pass"]
    return share["low"] <= np.mean([row["label"] == "pass" for row in rows]) <= share["high"]


def codes(found):
    return [own["code"] for own in found["warnings"]]


def test_the_fits_own_rows_as_examples_are_the_same_traffic(client):
    found = client.estimate("t", BATCH, same_traffic=True)
    assert (holds(found, BATCH), found["n_rows"], found["assumes"]) == (True, 4500, "random_sample")
    assert (found["labels_worth"] > 200, found["labels_to_halve"]) == (True, 300)
    again = client.estimate("t", iter(BATCH), BATCH[:100])
    assert again["shares"]["pass"] == pytest.approx(found["shares"]["pass"])


def test_a_batch_in_parts_or_as_a_file_gives_the_same_estimate(client, quadcal, tmp_path):
    for name, rows in ("batch", BATCH), ("labelled", BATCH[200:400]):
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
    whole = client.estimate("t", tmp_path / "batch", tmp_path / "labelled", by="lenient")
    words = "estimate", "t", tmp_path / "batch", "--examples", tmp_path / "labelled", "--by", "lenient"
    streamed = json.loads(quadcal(*words, "--json", "--url", client.url))
    for name, own in whole["slices"].items():
        assert holds(own, [row for row in BATCH if row["lenient"] == name])
        assert streamed["slices"][name]["shares"]["pass"] == pytest.approx(own["shares"]["pass"])
    assert "200 labelled rows are a random sample" in quadcal(*words, "--url", client.url)


def test_a_later_batch_is_corrected_for_its_shares_whatever_is_claimed(client):
    later = judged(2000, seed=1, share=0.1)
    found, claimed = client.estimate("t", later), client.estimate("t", later, same_traffic=True)
    assert (holds(found, later), found["assumes"], codes(found)) == (True, "share_shift", [])
    assert (claimed["shares"], codes(claimed)) == (found["shares"], ["not_a_sample"])


def test_a_batch_unlike_the_examples_gets_no_narrow_answer(client):
    found = client.estimate("t", [row | {"lenient": "error"} for row in BATCH[:500]])
    share = found["shares"]["pass"]
    assert (codes(found), share["high"] - share["low"] > 0.8) == (["unlike_examples"], True)


def test_what_the_labels_cannot_support_gets_no_interval(client):
    client.fit(history=BATCH[:100], task_id="old")
    found, sliced = client.estimate("old", BATCH[:500]), client.estimate("t", BATCH[:500], by="strict")
    for own in found, sliced["slices"]["3"]:
        assert (own["shares"]["pass"]["low"], own["shares"]["pass"]["high"]) == (0, 1)
    assert codes(client.estimate("t", [*BATCH[:50], {"id": 3}], same_traffic=True)) == ["not_a_sample"]


def test_rows_that_are_out_of_scope_have_no_share(client):
    junk = {"strict": 0, "lenient": "error", "label": "junk"}
    rows = [row | junk if number % 4 == 0 else row for number, row in enumerate(BATCH[:2000])]
    client.fit(rows[:200], task_id="junk", out_of_scope="junk")
    for more in {}, {"same_traffic": True}, {"examples": rows[200:400]}:
        found = client.estimate("junk", rows, **more)
        share = found["shares"]["pass"]
        assert (holds(found, rows), share["high"] - share["low"] < 0.25, codes(found)) == (True, True, [])


def test_the_mean_of_a_rating(client):
    random = np.random.default_rng(0)
    stars = random.integers(1, 6, 2000)
    rows = [{"judge": int(np.clip(own - random.integers(2), 1, 5)), "label": int(own)} for own in stars]
    client.fit(rows[:100], task_id="stars")
    for settings in {}, {"same_traffic": True}:
        mean = client.estimate("stars", rows, **settings)["mean"]
        assert stars.mean() - 0.6 < mean["low"] < stars.mean() < mean["high"] < stars.mean() + 0.6


def test_drift_notices_a_fall_that_the_counts_understate(client):
    def rows(count, share, seed):
        random = np.random.default_rng(seed)
        y = random.random(count) < share
        said = random.random(count) < np.where(y, 0.7, 0.03)
        return [{"judge": "xy"[int(a)], "label": "ab"[int(b)]} for a, b in zip(said, y)]

    for share in 0.3, 0.11:
        client.fit(rows(200, 0.3, 0), task_id="drifting")
        client.predict("drifting", rows(2000, share, 1))
        found = client.drift("drifting")["label_shares"]
        assert found["corrected"]["b"]["low"] < share < found["corrected"]["b"]["high"]
        assert (found["drifted"], found["distance"] < 0.15) == (share < 0.3, True)


def test_texts_with_several_labels_or_none(api):
    tagged = [{"text": row["text"], "labels": [row["label"]]} for row in TICKETS[:60]]
    texts = [row["text"] for row in tagged]
    with Client(str(api.base_url)) as client:
        client.fit(tagged[:30], task_id="tags", kind="multilabel")
        for more in {}, {"examples": tagged[30:]}, {"same_traffic": True}:
            share = client.estimate("tags", texts, **more)["shares"]["billing"]
            assert share["low"] < np.mean([row["labels"] == ["billing"] for row in tagged]) < share["high"]
        client.fit(texts[:12], task_id="tags", labels=["billing", "other"])
        found = client.estimate("tags", texts)
        assert (codes(found), found["shares"]["billing"]["high"]) == (["no_labels"], 1)
        client.delete("tags")


@pytest.mark.parametrize(
    ("inputs", "settings", "message"),
    [
        ([], {}, "no rows"),
        ([{"Strict": 3, "lenient": "pass", "amount": 1}] * 40, {}, "has a value for 'strict'"),
        (BATCH[:5], {"tally": {"": [1, 0]}}, "tally is not"),
        (BATCH[:300], {"by": "id"}, "limit for by"),
        (BATCH[:5], {"examples": BATCH[:5], "same_traffic": True}, "not both"),
        (BATCH[:5], {"examples": [BATCH[0] | {"label": "good"}]}, "good"),
    ],
)
def test_bad_requests(client, inputs, settings, message):
    with pytest.raises(InvalidInput, match=message):
        client.estimate("t", inputs, **settings)
