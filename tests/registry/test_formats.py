"""What any release stored still opens, whole, and predicts as it did.

`python -m tests.registry.test_formats` writes the fixture of a new format. Those of old ones never change.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

from quadcal.calibrator import Fit
from quadcal.methods.blocks import SCORES
from quadcal.methods.registry import METHODS
from quadcal.pipeline.feature_keys import feature_key
from quadcal.registry import events, plain
from quadcal.registry.contents import Contents
from quadcal.registry.format import to_files
from quadcal.registry.history import History
from quadcal.registry.manifest import FORMAT_VERSION
from quadcal.registry.stored_task import dump_task
from quadcal.schemas.requests import FeedbackRequest, PoolRequest
from quadcal.service import tasks
from quadcal.service.feedback import add_feedback
from quadcal.service.live import live
from quadcal.service.pool import add_inputs
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from tests import data, tiny
from tests.calls import TEMPLATE, distill, fit, predict, refit, stored_rows
from tests.servers import running_api
from tests.tiny import TICKETS

HERE = Path(__file__).parent
REMOVED = "better_method", "n_labelled"  # The API no longer shows these.
INPUTS = [
    {"log_probs": {"account": -7.1, "billing": -9.3}},
    {"log_probs": {"account": -30.0, "billing": -2.0}},
]


def observe(root, task_id):
    """All that a stored task says, with no model at hand."""
    store = FolderStore(root)
    feedback, pool = (stored_rows(store, task_id, route) for route in ("feedback", "pool"))
    stored = History(store, task_id).open(store.versions(task_id)[-1])
    calibrator, estimate_set = stored.calibrator(), stored.training_set()
    method = calibrator.method
    seen = {
        "summary": stored.summary().model_dump(mode="json"),
        "task": dump_task(calibrator.task),
        "rows": [[row.fields, row.label, row.log_probs] for row in estimate_set.rows],
    }
    # The fixtures of formats 3 to 5 have these keys in place of `score_rules` and `history`.
    seen["task"]["exact_tokens"] = calibrator.task.score_rules == "exact"
    seen["task"]["origins"] = calibrator.task.history.ids
    seen["feedback"] = [[row.log_probs, row.label] for row in feedback]
    seen["tags"] = [row.labels for row in estimate_set.rows]
    seen["origins"] = [{k: v for k, v in row.batch.labels.items() if v != (k,)} or None for row in feedback]
    seen["pool"] = [row.fields for row in pool]
    seen["active"] = [head.version for head in History(store, task_id).active]
    seen["events"] = events.page(History(store, task_id), "", 99).model_dump(mode="json")["items"]
    if History(store, task_id).logging.number:
        seen["live"] = live(Service(store, None), task_id).model_dump(
            exclude={"labelled_share", "by_day", "by_version"}
        )
    if calibrator.task.kind == "generation":
        seen["first"] = method.first_tokens(np.arange(50)[None], np.zeros((1, 50))).tolist()
    if estimate_set.blocks:
        seen["probabilities"] = method.predict_proba(method.matrix(estimate_set.blocks)).tolist()
        novelty = calibrator.last.novelty
        judged = novelty.judge(estimate_set.blocks[novelty.block] * 1.2, np.array(seen["probabilities"]))
        seen["atypical"], seen["novelty"] = judged.atypical.tolist(), np.transpose(judged).tolist()
        if set(method.reads()) == {SCORES}:
            options = (
                {"coverage": 0.8, "max_error": 0.5} if calibrator.task.out_of_scope else {"coverage": 0.8}
            )
            seen["response"] = predict(Service(store, None), INPUTS, task_id=task_id, **options).model_dump()
    if calibrator.student:
        texts, options = ["Why two charges?", "I cannot log in"], {"defer": False}
        options |= {"coverage": 0.8} if calibrator.thresholds is None else {"target_recall": {"short": 0.5}}
        seen["student"] = predict(Service(store, None), texts, task_id=task_id, **options).model_dump()
        seen["threshold"] = calibrator.student.trial.threshold(calibrator.student.max_disagreement)
    return json.loads(json.dumps(seen, default=np.ndarray.tolist))


def assert_contains(now, then, tolerance=1e-5):
    if isinstance(then, dict):
        for key, value in ((key, own) for key, own in then.items() if key not in REMOVED):
            # Novelty is a rank, which magnifies the rounding of 32-bit arithmetic on another CPU.
            assert_contains(now[key], value, 0.01 if key == "novelty" else tolerance)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_contains(*pair, tolerance)
    else:
        assert now == (pytest.approx(then, abs=tolerance) if isinstance(then, float) else then)


def without_atypical(value):
    """Up to format 5, a distance set `atypical`. It now raises the `novelty` of just those rows instead."""
    if not isinstance(value, dict):
        return list(map(without_atypical, value)) if isinstance(value, list) else value
    flags, kept = value.get("atypical"), {key: own for key, own in value.items() if key != "atypical"}
    if flags is True:
        kept.pop("novelty", None)
    elif flags and "novelty" in kept:
        kept["novelty"] = [{} if flag else own for flag, own in zip(flags, kept["novelty"])]
    return {key: without_atypical(own) for key, own in kept.items()}


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_released_format(version, tmp_path):
    shutil.unpack_archive(HERE / f"format-{version}.zip", tmp_path)
    expected = json.loads((tmp_path / "EXPECTED.json").read_text())
    assert FolderStore(tmp_path).task_ids() == sorted(expected)
    assert FolderStore(tmp_path).versions("scores") == [2]
    for task_id, then in expected.items():
        assert_contains(observe(tmp_path, task_id), then if version > 5 else without_atypical(then))


def test_the_current_format_is_written_as_in_its_fixture(tmp_path):
    shutil.unpack_archive(HERE / f"format-{FORMAT_VERSION}.zip", tmp_path)
    for folder in (path.parent for path in tmp_path.glob("*/*/calibrator.joblib")):
        read = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
        stored = History(FolderStore(tmp_path), folder.parent.name).open(int(folder.name))
        whole = Fit(stored.calibrator(), stored.training_set(), stored.summary(), stored.student_files())
        contents, blocks = stored.with_features()
        keys = {name: feature_key(name, whole.calibrator.task, whole.calibrator) for name in blocks}
        again = Contents.of(contents.dataset, contents.examples(), whole.calibrator.task.fields, keys)
        written = to_files(whole, stored.lineage, again.to_files(blocks))
        assert written.keys() == stored.manifest["sha256"].keys() | {"manifest.json"}
        assert again.index.model_dump(exclude={"pool", "batches"}) == contents.index.model_dump(
            exclude={"pool", "batches"}
        )
        np.testing.assert_equal(*(plain.loads(files["calibrator.joblib"]) for files in (written, read)))
        now, then = (json.loads(files["manifest.json"]) | {"sha256": None} for files in (written, read))
        assert now == then


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_released_format_can_be_refitted_to_the_same_state(version, tmp_path):
    shutil.unpack_archive(HERE / f"format-{version}.zip", tmp_path)
    service = Service(FolderStore(tmp_path), None)
    # The other methods have the model score inputs of their own.
    for task_id in ["scores", *(name for name, method in METHODS.items() if method.learns_from_rows)]:
        versions = service.store.versions(task_id)[-1], refit(service, task_id).version
        before, after = (History(service.store, task_id).open(n) for n in versions)
        blocks = before.training_set().blocks
        methods = [stored.calibrator().method for stored in (before, after)]
        assert methods[0].state()["learned"].keys() == methods[1].state()["learned"].keys()
        if task_id == "auto" and version < 6:  # A refit now blends in a guess from the labels' names.
            continue
        np.testing.assert_allclose(*(each.predict_proba(each.matrix(blocks)) for each in methods), atol=1e-3)


def test_stored_embeddings_spare_a_refit_the_worker(tmp_path):
    shutil.unpack_archive(HERE / "format-3.zip", tmp_path)
    info = refit(
        Service(FolderStore(tmp_path), None), "auto", method="probe", options={"features": "encoder"}
    )
    assert info.runs == ["tiny-encoder"]


@pytest.mark.parametrize("version", [1, 2])
def test_older_versions_read_texts_and_tokens_as_they_did_until_they_are_refitted(version, tmp_path):
    def answers():
        plain_keys = {"account": -5.0, "billing": -4.0}
        inputs = [{"log_probs": plain_keys}, {"log_probs": plain_keys | {"Account": -0.1, "acc": -0.2}}]
        return len({each.confidence for each in predict(service, inputs, task_id="scores").predictions})

    shutil.unpack_archive(HERE / f"format-{version}.zip", tmp_path)
    service = Service(FolderStore(tmp_path), None)
    assert (answers(), refit(service, "scores").active, answers()) == (1, True, 2)
    assert not tasks.load(service, "quadcal", None)[2].task.prompt.trim
    assert not refit(service, "quadcal").prompt.trim


@pytest.mark.parametrize("version", [1, 5])
def test_older_versions_answer_sure_scores_rightly_and_other_lists_as_they_learned_to(version, tmp_path):
    shutil.unpack_archive(HERE / f"format-{version}.zip", tmp_path)
    service = Service(FolderStore(tmp_path), None)
    sure = [{"account": 0}, {"account": None, "billing": 0}, {"account": 0.0, "billing": -9999}]
    answer = predict(service, [{"log_probs": each} for each in sure], task_id="scores")
    assert [each.label for each in answer.predictions] == ["account", "billing", "account"]
    listed = [{"account": -0.01, "x": -3.0}, {"account": -0.01, "billing": -3.0}]
    first, second = predict(service, [{"log_probs": each} for each in listed], task_id="scores").predictions
    assert first.probabilities == second.probabilities


def test_a_fitted_attribute_that_is_not_declared_is_never_written(tmp_path, monkeypatch):
    monkeypatch.setattr(METHODS["bc"], "stored", ("mean_", "count_"))
    with pytest.raises(TypeError, match="strength_"):
        fit(Service(FolderStore(tmp_path), None), examples=data.rows([5, 5]), method="bc")


def write_fixture(root, encoder):
    service = Service(FolderStore(root), tiny.scorer(encoder=encoder, entailment_model=encoder))
    examples = [row for row in TICKETS if row["label"] in ("account", "billing") and len(row["text"]) < 90][
        :12
    ]
    for method in METHODS:
        fit(service, task_id=method, method=method, examples=examples, prompt=TEMPLATE | {"shots": 1})
    fit(service, task_id="student", examples=examples, prompt=TEMPLATE)
    add_inputs(service, "student", PoolRequest(inputs=[f"Ticket {number}" for number in range(200)]))
    distill(service, "student")
    pairs = [{"a": row["text"], "b": row["text"][:20], "label": row["label"]} for row in examples]
    fit(service, task_id="pairs", method="auto", examples=pairs, prompt={"template": "{a} {b}: {label}"})
    for kind in ("choice", "generation"):
        fit(service, task_id=kind, kind=kind)
    scores = {"task_id": "scores", "examples": data.rows([6, 6], names=["account", "billing"])}
    fit(service, **scores)
    tasks.delete(service, "scores")
    fit(service, **scores, priors={"billing": 0.1})
    fit(service, **scores | {"task_id": "chosen"})
    fit(service, **scores | {"task_id": "chosen"})
    tasks.activate(service, "chosen", 1)
    refit(service, task_id="chosen", activate=False)
    corrections = FeedbackRequest(examples=data.rows([2, 2], seed=1, names=["account", "billing"]))
    add_feedback(service, "chosen", corrections)
    drawn = data.rows([1, 1], seed=2, names=["account", "billing"])
    add_feedback(service, "chosen", FeedbackRequest(examples=drawn, sampling="random"))
    refit(service, task_id="chosen", feedback=True, activate=False)
    enough = data.rows([15, 15], names=["account", "billing"])
    fit(service, task_id="corrected", examples=enough)
    add_feedback(service, "corrected", corrections)
    refit(service, task_id="corrected", feedback=True)
    outside = [
        row | {"label": "other"} for row in data.rows([3, 3], seed=3, signal=9, names=["account", "billing"])
    ]
    fit(service, task_id="scope", examples=enough + outside, out_of_scope=["other"])
    refit(service, task_id="scope", relabel={"billing": "payments"})
    add_feedback(service, "scope", FeedbackRequest(examples=[drawn[0] | {"label": "payments"}]))
    tagged = [row | {"labels": [row["label"], *["short"] * (len(row["text"]) < 60)]} for row in examples]
    fit(service, task_id="tags", kind="multilabel", examples=tagged)
    add_inputs(service, "tags", PoolRequest(inputs=[f"Ticket {number}" for number in range(200)]))
    distill(service, "tags")
    texts = [row["text"] for row in examples]
    fit(
        service,
        task_id="described",
        examples=[*texts[:9], *examples[9:]],
        descriptions={"account": "Logins", "billing": ""},
    )
    export = "Ticket ID,Short title,Description,Queue\n" + "".join(
        f'T-{n},About {row["text"].split()[1]} {n},"{row["text"]}",{row["label"]}\n'
        for n, row in enumerate(examples)
    )
    with running_api(root, service.scorer) as client:
        client.put("/calibrators/described/logging?note=Why", json={"share": 1, "days": 3650})
        client.post("/predict", json={"task_id": "described", "inputs": [{"id": 7, "text": texts[0] + "!"}]})
        client.post("/calibrators/described/feedback", json={"examples": [{"id": 7, "label": "billing"}]})
        form = {"task_id": "export", "text_column": ["Short title", "Description"]}
        client.post("/calibrators", files={"file": export.encode()}, data=form).raise_for_status()
    shutil.rmtree(root / "_jobs")
    with tempfile.TemporaryDirectory() as copy:  # Reading a task moves its rows into its log.
        shutil.copytree(root, copy, dirs_exist_ok=True)
        expected = {task_id: observe(Path(copy), task_id) for task_id in FolderStore(root).task_ids()}
    (root / "EXPECTED.json").write_text(json.dumps(expected))
    shutil.make_archive(HERE / f"format-{FORMAT_VERSION}", "zip", root)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_fixture(Path("store"), tiny.save_encoder("tiny-encoder"))
