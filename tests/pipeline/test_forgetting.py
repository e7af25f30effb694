"""A fit can lose some of its rows, and a calibrator the vectors of some texts, with nothing fitted again."""

from dataclasses import replace

import numpy as np
import pytest

from quadcal.calibrator import Fit, TrainingSet
from quadcal.methods.ridge import fit_kernel_ridge
from quadcal.pipeline.features import compute_features
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.predict import predict_rows, read_inputs
from quadcal.pipeline.specs import PredictSpec
from quadcal.registry import plain
from quadcal.registry.serializers import dump_calibrator, load_calibrator
from quadcal.schemas.requests import PoolRequest
from quadcal.service.pool import add_inputs
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from tests.calls import distill, fit, refit
from tests.pipeline.test_multilabel import EXAMPLES as TAGGED
from tests.tiny import TICKETS

ROWS = [row | {"text": row["text"][:40]} for row in TICKETS[:50]]
OTHERS = [{"text": f"{n * 7919} + {n * 104729} = ?", "label": "other"} for n in range(10)]
POOL = [f"{row['text'][:40]} {n}" for n, row in enumerate(2 * TICKETS[90:])]


def whole(stored):
    return Fit(stored.calibrator(), stored.training_set(), stored.summary(), stored.student_files())


def stored_again(fit):
    data, student = plain.loads(plain.dumps(dump_calibrator(fit.calibrator))), fit.calibrator.student
    return replace(fit, calibrator=load_calibrator(data, student and student.network))


@pytest.fixture(scope="module")
def distilled(tmp_path_factory, scorer):
    """This version has a student, a pool, rows that are out of scope and a kernel regression."""
    service = Service(FolderStore(tmp_path_factory.mktemp("forgetting")), scorer)
    options = {"method": "probe", "options": {"features": "encoder"}, "out_of_scope": ["other"]}
    fit(service, examples=ROWS + OTHERS, prompt={"shots": 0}, **options)
    add_inputs(service, "t", PoolRequest(inputs=POOL))
    refit(service)
    version = distill(service, max_disagreement=0.3).version
    return whole(service.registry.history("t").open(version))


def test_every_array_that_follows_the_rows_is_cut_to_match(distilled):
    rows, blocks = distilled.training_set.rows, distilled.training_set.blocks
    outside = np.array([row.label == "other" for row in rows])
    kept = ~np.isin(range(len(rows)), [*np.flatnonzero(~outside)[[0, 7]], np.flatnonzero(outside)[1]])
    placeholders = TrainingSet(
        [row if keep else replace(row, fields={}) for row, keep in zip(rows, kept)],
        {name: block * kept[:, None] for name, block in blocks.items()},
    )
    keys = {row.key for row, keep in zip(rows, kept) if not keep}
    smaller = stored_again(replace(distilled, training_set=placeholders).without(keys))

    assert smaller.summary.n_examples == len(smaller.training_set.rows) == 57
    np.testing.assert_equal(smaller.training_set.blocks, {name: own[kept] for name, own in blocks.items()})
    np.testing.assert_equal(smaller.calibrator.answers, distilled.calibrator.answers[kept[~outside]])
    order = np.append(kept[~outside], kept[outside])
    for defer in (True, False):
        (before, was), (after, now) = (
            own.calibrator.expected_traffic(None, defer) for own in (distilled, smaller)
        )
        np.testing.assert_equal(
            (after.probabilities, after.y, after.groups, now),
            (before.probabilities[order], before.y[order], before.groups[order], was[order]),
        )


def test_a_fit_that_loses_all_of_a_kind_of_row_stops_relying_on_them(distilled):
    rows = distilled.training_set.rows
    unmarked = stored_again(distilled.without({row.key for row in rows if row.label == "other"}))
    traffic, in_scope = unmarked.calibrator.expected_traffic(None)
    assert (len(traffic.y), in_scope) == (50, None)
    assert stored_again(distilled.without({row.key for row in rows})).calibrator.expected(None) is None


def test_a_multilabel_fit_loses_rows_too(service):
    fit(service, kind="multilabel", examples=TAGGED[:20])
    before = service.registry.history("t").open(1).fit()[0]
    after = stored_again(before.without({before.training_set.rows[0].key})).calibrator
    np.testing.assert_equal(after.answers, before.calibrator.answers[1:])
    np.testing.assert_equal(after.expected(None).y, before.calibrator.expected(None).y[1:])


def test_no_stage_keeps_a_vector_of_a_forgotten_text(distilled, scorer):
    old, task = distilled.calibrator, distilled.calibrator.task
    rows = read_inputs(task, [ROWS[3], OTHERS[2], POOL[5]], "inputs")
    blocks = compute_features(task, rows, ModelClient.of(old, scorer), ["encoder"]).blocks
    forgetful = old.forgetting(blocks, [row.fields for row in rows])
    new = stored_again(replace(distilled, calibrator=forgetful)).calibrator

    for before, after in zip(old.stages, new.stages, strict=True):
        for name in ("undamped", "marked", "pool"):
            sizes = [len(getattr(own.novelty.landscape, name)) for own in (before, after)]
            assert 1 <= sizes[0] - sizes[1] <= 3
        assert len(after.novelty.reach.references) < len(before.novelty.reach.references)
    gaps = [
        np.abs(own.method.ridges_["encoder"]["landmarks"] - blocks["encoder"][0]).max(axis=1).min()
        for own in (old, new)
    ]
    assert gaps[0] < 1e-3 < 0.01 < gaps[1]
    fresh = read_inputs(task, [row["text"][:40] for row in TICKETS[50:90]], "inputs")
    before, after = (predict_rows(own, fresh, PredictSpec(), scorer) for own in (old, new))
    assert np.abs(after.probabilities - before.probabilities).mean() < 0.01
    assert np.abs(after.judged.novelty - before.judged.novelty).mean() < 0.05


def test_the_other_landmarks_take_over_from_a_forgotten_one():
    X = np.random.default_rng(0).normal(size=(60, 8)).astype(np.float32)
    ridge, _ = fit_kernel_ridge(X, np.eye(2)[(X[:, 0] > 0).astype(int)], np.arange(60))
    smaller = ridge.forgetting(X[:2])
    np.testing.assert_equal(smaller.landmarks, X[2:])
    np.testing.assert_allclose(smaller.predict(X[2:]), ridge.predict(X[2:]), atol=1e-6)
    np.testing.assert_allclose(ridge.forgetting(X).predict(X[:1]), [ridge.bias])
