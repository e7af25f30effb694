"""Measure whether suggested rows beat random ones, and how often drift is seen, on the paper's seven sets."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks import splits
from quadcal.arrays import Floats, Ints
from quadcal.bench.cache import CachedScorer
from quadcal.bench.datasets import PAPER_SETS, Dataset, read_datasets
from quadcal.bench.tables import table
from quadcal.evaluation.crossval import Sample, held_out
from quadcal.evaluation.drift import Counts, measure
from quadcal.evaluation.label_space import OneOf
from quadcal.evaluation.novelty_fit import fit_novelty
from quadcal.evaluation.sampling import row_groups, stratified
from quadcal.methods import Auto, QuadCal
from quadcal.methods.base import Method
from quadcal.pipeline.features import compute_features, targets
from quadcal.pipeline.plan import plan_fit

SEEDS = 10
TEST_ROWS, FIRST_ROWS, ROUNDS, ROWS_A_ROUND = 250, 40, 3, 20


def scored(dataset: Dataset, scorer: CachedScorer) -> Sample:
    request = dataset.request(
        splits.four_shots(dataset), examples=splits.pool(dataset) + splits.unseen_rows(dataset)
    )
    plan = plan_fit(request, scorer)
    blocks = compute_features(plan.task, plan.rows, plan.model, Auto().wants()).blocks
    return Sample(blocks, targets(plan.task, plan.rows), row_groups(plan.rows))


def predict(method: Method, sample: Sample, fitted_on: Ints, rows: Ints) -> Floats:
    fitted = sample.take(fitted_on).fit(method)
    return fitted.predict_proba(fitted.matrix(sample.take(rows).blocks))


def labelling(method: Method, sample: Sample, order: Ints) -> Iterator[float]:
    """Yield the accuracy with random rows, and then with suggested ones."""
    test, pool = order[:TEST_ROWS], order[TEST_ROWS:]
    for suggested in (False, True):
        labelled = pool[stratified(sample.y[pool], FIRST_ROWS)]
        for _ in range(ROUNDS):
            rest = pool[~np.isin(pool, labelled)]
            if suggested:
                rest = rest[
                    np.argsort(OneOf().margins(predict(method, sample, labelled, rest)), kind="stable")
                ]
            labelled = np.concatenate([labelled, rest[:ROWS_A_ROUND]])
        found = predict(method, sample, pool[np.isin(pool, labelled)], test)
        yield np.mean(found.argmax(axis=1) == sample.y[test])


def alarms(sample: Sample, other: Sample, order: Ints) -> Iterator[bool]:
    """Yield whether QuadCal on 100 rows sees drift in 200 more: unchanged, skewed, and partly off topic."""
    taken = order[stratified(sample.y[order], 100)]
    train, rest = sample.take(taken), order[~np.isin(order, taken)]
    fitted, baseline = train.fit(QuadCal()), held_out(QuadCal(), train, train.splits())
    novelty = fit_novelty(
        "mean", train, lambda blocks: fitted.predict_proba(blocks["scores"]), held_out=baseline.probabilities
    )
    assert novelty
    # Half of the labels become a fifth as common.
    kept = rest[(sample.y[rest] % 2 == 0) | (np.arange(len(rest)) % 5 == 0)]
    for live in (sample.take(rest[:200]), sample.take(kept[:200]), other):
        found = fitted.predict_proba(live.blocks["scores"])
        values = (
            np.ones(len(found)),
            found.max(axis=1),
            np.ones(len(found)),
            novelty.judge(live.blocks["mean"], found).atypical,
        )
        counts = Counts(
            *(np.bincount(found.argmax(axis=1), each, sample.classes).astype(float) for each in values)
        )
        yield measure(counts, baseline, list(map(str, range(sample.classes))), novelty.rows, OneOf()).drifted


def main() -> None:
    flags = splits.parser(__doc__).parse_args()
    scorer, datasets = splits.cached_scorer(flags), read_datasets(flags.data, PAPER_SETS, None)
    results, seen = defaultdict(list), []
    for dataset in datasets:
        sample = scored(dataset, scorer)
        # The same prompt, on 40 texts of a set about something else.
        source = next(
            other for other in datasets if other.name == ("sst2" if dataset.name == "trec" else "trec")
        )
        plan = plan_fit(dataset.request(splits.four_shots(dataset), examples=splits.pool(dataset)), scorer)
        rows = [
            replace(row, fields=dict.fromkeys(row.fields, str(text["text"])))
            for row, text in zip(plan.rows[:40], source.test)
        ]
        off_topic = compute_features(plan.task, rows, plan.model, {"scores", "mean"}).blocks
        for seed in range(SEEDS):
            shuffled = np.random.default_rng(seed).permutation(len(sample.y))
            for method in (QuadCal(), Auto()):
                results[method.name].append(list(labelling(method, sample, shuffled)))
            mixed = {
                name: np.concatenate([sample.blocks[name][shuffled[-160:]], off_topic[name]])
                for name in ("scores", "mean")
            }
            seen.append(list(alarms(sample, Sample(mixed, np.zeros(200, int), np.arange(200)), shuffled)))
    lines = []
    for name, runs in results.items():
        values = 100 * np.array(runs)
        gains = values[:, 1] - values[:, 0]
        by_set = gains.reshape(len(datasets), SEEDS).mean(axis=1)
        means = [f"{each:.1f}" for each in values.mean(axis=0)]
        gain = f"{gains.mean():+.1f} ± {1.96 * gains.std(ddof=1) / np.sqrt(len(gains)):.1f}"
        lines.append([name, *means, gain, f"{np.sum(by_set > 0)} of {len(by_set)}"])
    print(table(["Method", "Random", "Suggested", "Gain", "Sets won"], lines))
    found = [f"{count} of {len(seen)}" for count in np.sum(seen, axis=0)]
    print(table(["Unchanged", "Half of the labels a fifth as common", "A fifth off topic"], [found]))


if __name__ == "__main__":
    main()
