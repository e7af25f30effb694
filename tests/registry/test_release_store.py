"""A store that the last release built up through its routes still gives the same answers through ours.

The fixture has two tasks with a history, the tiny models that they were fitted on, and an export. It was
written by running this file against that release: `python -m tests.registry.test_release_store`.
"""

import contextlib
import itertools
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from quadcal.backends.local import load_scorer
from quadcal.registry.history import History
from quadcal.registry.rows import read_log
from quadcal.settings import ModelSettings
from quadcal.store.folder import FolderStore
from tests import tiny
from tests.calls import copies
from tests.registry.test_formats import assert_contains
from tests.servers import running_api

FIXTURE = Path(__file__).with_name("release-store.zip")
TICKETS = [row for row in tiny.TICKETS if len(row["text"]) < 110]
INPUTS = [row["text"] for row in TICKETS[-4:]]


def call(client, method, path, body=None, **options):
    response = client.request(method, path, json=body, **options)
    assert response.is_success, response.text
    return response.json()


def serving(root):
    return running_api(root / "store", load_scorer(ModelSettings(f"{root}/model", encoder=f"{root}/encoder")))


def answers(client, task_id, version):
    body = {"task_id": task_id, "version": version, "inputs": INPUTS, "defer": False}
    keys = "label", "labels", "probabilities", "answered_by"
    return [
        {key: prediction.get(key) for key in keys}
        for prediction in call(client, "POST", "/predict", body)["predictions"]
    ]


def observe(client, task_id):
    """All that a user can read of a task."""

    def items(path, **params):
        return call(client, "GET", f"/calibrators/{task_id}/{path}", params={"limit": 1000} | params)["items"]

    versions = [
        {key: info.get(key) for key in ("version", "active", "labels", "n_examples", "report", "student")}
        | {"examples": items("examples", version=info["version"])}
        | {"answers": answers(client, task_id, info["version"])}
        for info in items("versions")
    ]
    pending = call(client, "GET", f"/calibrators/{task_id}/feedback")
    return {
        "versions": versions,
        "pool": items("pool"),
        "feedback": items("feedback/rows"),
        "counts": pending,
    }


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    shutil.unpack_archive(FIXTURE, root := tmp_path_factory.mktemp("released"))
    with serving(root) as client:
        yield client, json.loads((root / "EXPECTED.json").read_text()), root


@pytest.mark.parametrize("task_id", ["routing", "tags"])
def test_a_task_opens_whole_answers_as_it_did_and_can_be_refitted(released, task_id):
    client, expected, _ = released
    assert_contains(observe(client, task_id), then := expected[task_id], tolerance=2e-3)
    [active] = [version for version in then["versions"] if version["active"]]
    info = call(client, "POST", f"/calibrators/{task_id}/refit", {"feedback": True})
    assert info["labels"] == active["labels"]
    assert info["n_examples"] == active["n_examples"] + then["counts"]["pending"] > active["n_examples"]


def test_an_export_is_imported_with_its_student_and_can_be_refitted(released):
    client, expected, root = released
    export = {"file": (root / "export.zip").read_bytes()}
    info = call(client, "POST", "/calibrators/imported/import", files=export)
    [active] = [version for version in expected["routing"]["versions"] if version["active"]]
    assert_contains(answers(client, "imported", info["version"]), active["answers"], tolerance=2e-3)
    assert call(client, "POST", "/calibrators/imported/refit", {})["n_examples"] == active["n_examples"]


def test_old_feedback_that_is_taken_back_leaves_the_versions_that_learned_it(tmp_path):
    shutil.unpack_archive(FIXTURE, tmp_path)
    with serving(tmp_path) as client:
        first = call(client, "GET", "/calibrators/routing/feedback/rows")["items"][0]
        before = call(client, "GET", "/calibrators/routing")["n_examples"]
        client.delete(f"/calibrators/routing/feedback/rows/{first['row']}").raise_for_status()
        assert call(client, "POST", "/calibrators/routing/refit", {})["n_examples"] == before - 1


def test_a_migration_that_dies_at_any_write_loses_nothing(tmp_path):
    def stored(root):
        history = History(FolderStore(root), "routing")
        log, sets = read_log(history), [history.open(version).training_set() for version in history.versions]
        rows = [log.rows(log.listed("feedback", "pool")), *(own.rows for own in sets)]
        return [[(row.key, row.fields, row.answer) for row in own] for own in rows], [
            own.blocks for own in sets
        ]

    def dying(call):
        return lambda *given: (left.pop(), call(*given))[1]

    shutil.unpack_archive(FIXTURE, tmp_path)
    expected = stored(whole := shutil.copytree(tmp_path / "store", tmp_path / "whole"))
    assert (
        copies(tmp_path / "store/routing", TICKETS[1]["text"][:30]) > 1,
        copies(whole / "routing", "Ticket 219"),
    ) == (True, 1)
    for writes in itertools.count():
        killed, left = (
            FolderStore(shutil.copytree(tmp_path / "store", tmp_path / str(writes))),
            [0] * writes,
        )
        killed._put, killed._create, killed._erase = map(dying, (killed._put, killed._create, killed._erase))
        with contextlib.suppress(IndexError):
            read_log(History(killed, "routing"))
            break
        np.testing.assert_equal(stored(killed.root), expected)
    assert writes > 15


def write_fixture(root):
    small = {"hidden_size": 16, "num_hidden_layers": 2, "intermediate_size": 32, "num_attention_heads": 2}
    tiny.model(**small).save_pretrained(root / "model")
    tiny.tokenizer().save_pretrained(root / "model")
    torch.manual_seed(0)
    config = transformers.BertConfig(**small, vocab_size=800, initializer_range=0.2, pad_token_id=1)
    transformers.BertModel(config).save_pretrained(root / "encoder")
    tiny.tokenizer("pieces").save_pretrained(root / "encoder")
    (root / "encoder/chat_template.jinja").unlink()
    with serving(root) as client:

        def post(path, **body):
            return call(client, "POST", "/calibrators" + path, body)

        renamed = [row | {"label": row["label"].replace("billing", "payments")} for row in TICKETS]
        pool = [{"id": number, "text": f"Ticket {number}"} for number in range(220)]
        post("", task_id="routing", method="auto", examples=TICKETS[:40])
        post("/routing/feedback", examples=TICKETS[40:44], sampling="random")
        post("/routing/refit", feedback=True)
        post("/routing/feedback", examples=TICKETS[44:48])
        post("/routing/refit", relabel={"billing": "payments"})
        post("/routing/pool", inputs=pool)
        post("/routing/distill")
        post("/routing/feedback", examples=renamed[48:52], sampling="random")
        post("/routing/refit", feedback=True, draft=True)
        (root / "export.zip").write_bytes(client.get("/calibrators/routing/export").content)

        tagged = [
            {"text": row["text"], "labels": [row["label"], *["short"] * (len(row["text"]) < 60)]}
            for row in TICKETS
        ]
        post("", task_id="tags", kind="multilabel", examples=tagged[:30])
        post("/tags/feedback", examples=tagged[30:34])
        post("/tags/refit", relabel={"short": "brief"})
        post("/tags/pool", inputs=pool)
        post("/tags/distill")
        expected = {task_id: observe(client, task_id) for task_id in ("routing", "tags")}
    shutil.rmtree(root / "store/_jobs")
    (root / "EXPECTED.json").write_text(json.dumps(expected))
    shutil.make_archive(FIXTURE.with_suffix(""), "zip", root)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_fixture(Path())
