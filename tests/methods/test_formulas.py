"""Each method against its definition, worked out independently."""

import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.mixture import GaussianMixture

from quadcal.methods import (
    LDA,
    BatchCalibration,
    ContextualCalibration,
    DomainCalibration,
    DomainPMI,
    LearnedBatchCalibration,
    Logistic,
    PrototypicalCalibration,
    QuadCal,
    TemperatureScaling,
    Uncalibrated,
)
from quadcal.task.prompt import Prompt
from tests.data import scores

X, y = scores([50, 30, 20])
NEW, _ = scores([10, 10, 10], seed=1)
REFERENCE = np.log([[0.4, 0.1, 0.05], [0.02, 0.01, 0.01], [0.1, 0.1, 0.2]])


def normalised(values):
    return values / values.sum(axis=-1, keepdims=True)


def p(log_probs):
    return normalised(np.exp(log_probs))


def bayes(train, labels, new, covariance):
    classes = [train[labels == k] for k in range(3)]
    return softmax(
        np.transpose(
            [
                np.log(len(own)) + multivariate_normal(own.mean(0), covariance(own)).logpdf(new)
                for own in classes
            ]
        ),
        axis=1,
    )


def pooled(train, labels):
    residuals = np.concatenate([train[labels == k] - train[labels == k].mean(0) for k in range(3)])
    return residuals.T @ residuals / (len(train) - 3)


def test_none():
    np.testing.assert_allclose(Uncalibrated().fit(X).predict_proba(NEW), p(NEW))


def test_quadcal_in_paper_mode_is_scipys_gaussian_classifier():
    expected = bayes(np.log(p(X)), y, np.log(p(NEW)), lambda own: np.cov(own.T, ddof=1))
    method = QuadCal(shrinkage=0, normalize=True, temperature=1).fit(X, y)
    np.testing.assert_allclose(method.predict_proba(NEW), expected, atol=1e-9)
    assert method.notices("abc") == []


@pytest.mark.parametrize("counts", [[50, 30, 20], [50, 2, 1]])
def test_shrinkage_adds_rows_of_pooled_covariance(counts):
    X, y = scores(counts)

    def shrunk(own):
        return ((own - own.mean(0)).T @ (own - own.mean(0)) + 10 * pooled(X, y)) / (len(own) - 1 + 10)

    expected = normalised(np.sqrt(bayes(X, y, NEW, shrunk)))
    np.testing.assert_allclose(
        QuadCal(shrinkage=10, temperature=2).fit(X, y).predict_proba(NEW), expected, atol=1e-9
    )


def test_lda():
    method = LDA(temperature=1).fit(X, y)
    np.testing.assert_allclose(method.predict_proba(NEW), bayes(X, y, NEW, lambda _: pooled(X, y)), atol=1e-8)
    np.testing.assert_allclose(
        method.predict_proba(NEW), LinearDiscriminantAnalysis().fit(X, y).predict_proba(NEW), atol=0.02
    )


def test_cc_averages_before_it_normalises():
    q = normalised(np.exp(REFERENCE).mean(axis=0))
    np.testing.assert_allclose(
        ContextualCalibration().fit(REFERENCE).predict_proba(NEW), normalised(p(NEW) / q)
    )
    subtracting = ContextualCalibration(variant="subtract").fit(REFERENCE)
    np.testing.assert_allclose(subtracting.predict_proba(NEW), normalised(np.exp(p(NEW) - q)))


def test_cc_puts_each_placeholder_in_every_field():
    _, inputs = ContextualCalibration().reference_inputs(Prompt(template="{a} {b} {label}"), [])
    assert inputs == [{"a": text, "b": text} for text in ("N/A", "", "[MASK]")]


def test_cc_for_generation_subtracts_the_least_bias_among_the_candidates():
    random = np.random.default_rng(0)
    content_free, given = random.dirichlet(np.ones(30), size=3), random.dirichlet(np.ones(30), size=200)
    tokens = np.argsort(-given, axis=1)[:, :5]
    expected = [
        own[np.argmax(normalised(row[own]) - normalised(content_free.min(axis=0)[own]))]
        for row, own in zip(given, tokens)
    ]
    method = ContextualCalibration().fit_vocabulary(np.log(content_free))
    assert method.first_tokens(tokens, np.log(np.take_along_axis(given, tokens, axis=1))).tolist() == expected
    assert expected != tokens[:, 0].tolist()


def test_dc_draws_each_fields_own_words_at_its_own_length():
    texts = [{"a": "The the THE the", "b": "x"}, {"a": "the the cat", "b": "y z"}]
    _, inputs = DomainCalibration(samples=200).reference_inputs(Prompt(template="{a} {b} {label}"), texts)
    assert {fields["b"] for fields in inputs} == {"x .", "y .", "z ."}
    words = [fields["a"].split() for fields in inputs]
    assert {(len(own), own[-1]) for own in words} == {(4, ".")}
    assert np.mean([word == "cat" for own in words for word in own[:3]]) == pytest.approx(1 / 7, abs=0.04)
    np.testing.assert_allclose(
        DomainCalibration().fit(REFERENCE).predict_proba(NEW),
        normalised(p(NEW) / np.exp(REFERENCE).sum(axis=0)),
    )


def test_pmi_dc():
    np.testing.assert_allclose(DomainPMI().fit(REFERENCE[:1]).predict_proba(NEW), p(NEW - REFERENCE[0]))
    task = Prompt(
        instruction="Rate.",
        template="Review: {text}\nSentiment: {label}",
        demonstrations=[{"text": "x", "label": "y"}],
    )
    for premise, expected in ((None, "Sentiment:"), ("It {was}", "It {was}")):
        prompt, [fields] = DomainPMI(premise).reference_inputs(task, [])
        assert (prompt.context(fields), prompt.continuation(fields, "good")) == (expected, " good")


def test_bc_in_both_spaces():
    np.testing.assert_allclose(BatchCalibration().fit(X).predict_proba(NEW), p(NEW - X.mean(axis=0)))
    np.testing.assert_allclose(
        BatchCalibration("probability").fit(X).predict_proba(NEW), p(p(NEW) - p(X).mean(axis=0))
    )


def test_a_running_mean_ends_at_the_mean_of_all_batches():
    frozen = BatchCalibration().fit(NEW)
    first = frozen.with_batch(X[:30])
    second = frozen.with_batch(X[30:], first.mean_, first.count_)
    np.testing.assert_allclose(second.predict_proba(NEW), p(NEW - X.mean(axis=0)))
    np.testing.assert_allclose(frozen.predict_proba(NEW), p(NEW - NEW.mean(axis=0)))


def test_bcl_takes_the_most_accurate_strength_nearest_one():
    z, strengths = np.log(p(X)), np.linspace(-5, 5, 101)
    accuracy = np.array([np.mean((z - g * z.mean(axis=0)).argmax(axis=1) == y) for g in strengths])
    best = min(strengths[accuracy == accuracy.max()], key=lambda g: round(abs(g - 1), 6))
    np.testing.assert_allclose(
        LearnedBatchCalibration().fit(X, y).predict_proba(NEW), p(NEW - best * z.mean(axis=0))
    )
    assert LearnedBatchCalibration().fit(*scores([20, 20], signal=50)).strength_ == 1


def test_proca_keeps_the_best_match_and_predicts_with_equal_weights():
    X, _ = scores([60, 25, 15], signal=1.5)
    z = np.log(p(X[np.argsort(X.max(axis=1))]))
    random = np.random.RandomState(0)
    mixtures = [GaussianMixture(3, reg_covar=1e-6, random_state=random).fit(z) for _ in range(20)]
    matches = itertools.product(mixtures, itertools.permutations(range(3)))
    mixture, clusters = max(matches, key=lambda match: match[0].means_[match[1], range(3)].sum())
    assert mixture.score(z) < max(other.score(z) for other in mixtures)
    densities = [
        multivariate_normal(mixture.means_[c], mixture.covariances_[c]).logpdf(np.log(p(NEW)))
        for c in clusters
    ]
    got = PrototypicalCalibration(restarts=20).fit(X).predict_proba(NEW)
    np.testing.assert_allclose(got, softmax(np.transpose(densities), axis=1), atol=1e-6)


def test_temperature_recovers_the_one_that_made_the_labels():
    random = np.random.default_rng(0)
    logits = random.normal(scale=5, size=(5000, 3))
    labels = (logits / 3 + random.gumbel(size=logits.shape)).argmax(axis=1)
    method = TemperatureScaling().fit(logits, labels)
    assert method.temperature_ == pytest.approx(3, rel=0.07)
    np.testing.assert_allclose(method.predict_proba(NEW), p(NEW / method.temperature_))


def test_logistic_minimises_the_penalised_log_loss():
    def logits(flat, rows):
        return (rows - X.mean(axis=0)) @ flat[:9].reshape(3, 3) + flat[9:]

    def loss(flat):
        weights = flat[:9].reshape(3, 3)
        penalty = np.trace(weights.T @ np.cov(X.T, ddof=0) @ weights)
        return -np.log(p(logits(flat, X))[np.arange(len(y)), y]).sum() + 2 * penalty / 2

    expected = p(logits(minimize(loss, np.zeros(12)).x, NEW))
    np.testing.assert_allclose(Logistic(penalty=2).fit(X, y).predict_proba(NEW), expected, atol=1e-3)
