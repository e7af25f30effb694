"""From an upload to labels, a prompt and an estimate set."""

import random
from collections import Counter

import numpy as np
import pytest

from quadcal.errors import InvalidInput
from quadcal.pipeline.resolve import resolve_fit
from quadcal.pipeline.selection import sample
from quadcal.schemas.requests import FitRequest
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from tests import data, tiny
from tests.calls import TEMPLATE, fit, predict, probabilities, warnings
from tests.tiny import TICKETS


def resolve(**body):
    task, rows, _, notices = resolve_fit(FitRequest(**body))
    return task, rows, notices


def labelled(*labels):
    return [{"text": f"text {index}", "label": label} for index, label in enumerate(labels)]


def test_spellings_of_a_label_are_merged_with_a_warning():
    task, rows, [notice] = resolve(examples=labelled("Sales ", "sales", "SALES", "Sales", "ops"))
    assert list(task.labels) == ["Sales", "ops"]
    assert Counter(row.label for row in rows) == {"Sales": 4, "ops": 1}
    assert notice.code == "labels_merged"


def test_declared_labels_stay_apart():
    _, rows, notices = resolve(examples=labelled("US", "us"), labels=["us", "US"])
    assert ({row.label for row in rows}, notices) == ({"US", "us"}, [])


@pytest.mark.parametrize(
    ("body", "code", "message"),
    [
        ({"examples": labelled("a", "b"), "labels": ["a", "b", "c"]}, "label_without_examples", "'c'"),
        (
            {"examples": labelled("a", "b", "z", "z"), "labels": ["a", "b"]},
            "unknown_label",
            "'z' (examples[2], examples[3])",
        ),
        ({"examples": labelled("a", "b", None, " ")}, "missing_label", "examples[2], examples[3]"),
        ({"examples": labelled("a", "a")}, "too_few_labels", "only 'a'"),
        ({"examples": [{"text": "x", "team": "a"}]}, "too_few_labels", "'text', 'team'"),
        ({"examples": labelled("a", "b"), "labels": {"a": "x", "b": ["y", "x"]}}, "indistinct_labels", "'x'"),
        ({"examples": labelled("a", "b"), "labels": {"a": "", "b": "b"}}, "invalid_labels", "'a'"),
        ({"examples": labelled(*map(str, range(1001)))}, "invalid_labels", "1001 labels"),
        ({"examples": [*labelled("a", "b"), {"label": "a"}]}, "missing_field", "examples[2] lacks 'text'"),
        (
            {"examples": [*labelled("a", "b"), {"text": ["x"], "label": "a"}]},
            "invalid_row",
            "examples[2]: text",
        ),
        ({"examples": labelled("a", "b") + data.rows([1, 1])}, "mixed_examples", "examples[2]"),
        ({"examples": labelled("a", "b"), "prompt": {"shots": 1}}, "too_few_examples", "spare only 0"),
        ({"examples": labelled("a", "b", "c"), "estimate_size": 2}, "too_few_examples", "3 labels"),
        ({"examples": labelled("a", "b"), "method": "qda"}, "invalid_method", "quadcal"),
        (
            {"examples": labelled("a", "b"), "options": {"ridge": 1}},
            "invalid_options",
            "options.ridge: unknown key",
        ),
        ({"examples": labelled("a", "b"), "priors": {"c": 0.5}}, "invalid_priors", "'c'"),
        ({"labels": ["a", "b"], "method": "bc"}, "too_few_examples", "bc needs 1"),
        ({"examples": data.rows([3, 3]), "method": "cc"}, "invalid_method", "log_probs"),
        ({"examples": data.rows([3, 3]), "method": "probe"}, "invalid_method", "log_probs"),
        (
            {"examples": [{"log_probs": {"x": -1}, "label": name} for name in "ab"]},
            "invalid_scores",
            "No key",
        ),
    ],
)
def test_bad_uploads_fail_before_any_model_work_and_leave_nothing(
    service, counting, tmp_path, body, code, message
):
    with pytest.raises(InvalidInput) as raised:
        fit(service, **body)
    assert raised.value.code == code
    assert message in str(raised.value)
    assert counting.calls == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "keys", [{"method": "quadcal", "prompt": TEMPLATE}, {"prompt": TEMPLATE | {"shots": 0}}]
)
def test_only_auto_adds_to_a_template_and_only_if_it_is_free_to(keys):
    task, rows, _ = resolve(examples=TICKETS, **keys)
    assert task.prompt.context({"text": "hi"}) == "Ticket: hi\nTeam:"
    assert len(rows) == 200


def test_the_default_prompt_lists_the_labels_and_shows_each():
    task, rows, _ = resolve(examples=TICKETS[:100])
    assert "account, billing, shipping, technical" in task.prompt.instruction
    assert list(Counter(row["label"] for row in task.prompt.demonstrations).values()) == [2] * 4
    assert len(rows) == 92
    again, same_rows, _ = resolve(examples=TICKETS[:100], prompt=task.prompt.model_dump())
    assert (again, same_rows) == (task, rows)


def test_the_default_prompt_drops_its_demonstrations_for_a_short_context(tmp_path):
    info = fit(
        Service(FolderStore(tmp_path), tiny.scorer(max_context_tokens=128)),
        examples=TICKETS[:60],
        method="bc",
    )
    assert (info.prompt.demonstrations, info.n_examples) == ([], 60)


def test_rows_without_text_use_all_their_fields():
    task, _, [notice] = resolve(
        examples=[{"premise": "p", "hypothesis": None, "id": 1, "label": name} for name in "ab"]
    )
    assert task.prompt.template == "Premise: {premise}\nHypothesis: {hypothesis}\nCategory: {label}"
    assert "sees 'premise', 'hypothesis'" in str(notice)


def test_demonstrations_and_their_copies_stay_out_of_the_estimate_set():
    shouted = [row | {"text": row["text"].upper()} for row in TICKETS[:40]]
    task, rows, [notice] = resolve(
        examples=TICKETS[:40] + shouted, prompt=TEMPLATE | {"shots": 4, "demonstrations": TICKETS[:1]}
    )
    shown = {row["text"].upper() for row in task.prompt.demonstrations}
    assert not shown & {row.fields["text"].upper() for row in rows}
    assert (len(shown), len(rows), notice.code) == (5, 70, "demonstrations_in_examples")


def test_a_sample_is_stratified_with_a_floor_for_rare_classes():
    examples = labelled(*"a" * 700, *"b" * 295, *"c" * 5)
    samples = [sample(*resolve(examples=examples, prompt=TEMPLATE, seed=seed)[:2], 100) for seed in (0, 0, 1)]
    assert Counter(row.label for row in samples[0]) == {"a": 69, "b": 28, "c": 3}
    assert samples[0] == samples[1] != samples[2]


def test_the_order_of_the_upload_does_not_matter(service):
    results = []
    for examples in (TICKETS[:60], random.Random(0).sample(TICKETS[:60], 60)):
        info = fit(service, examples=examples)
        results.append((info.report.accuracy, probabilities(predict(service, ["hi"])).tolist()))
    assert results[0] == results[1]


@pytest.mark.parametrize("counts", [[99, 1], [7] * 14, [1, 1]])
@pytest.mark.parametrize("method", ["quadcal", "auto"])
def test_thin_data_fit_with_a_warning(service, counts, method):
    rows = data.rows(counts)
    assert "'b'" in warnings(fit(service, examples=rows, method=method))["few_examples"]
    np.testing.assert_allclose(probabilities(predict(service, rows)).sum(axis=1), 1)


def test_warnings_about_the_texts_and_the_model(service):
    odd = [
        TICKETS[0] | {"label": TICKETS[1]["label"] + "x"},
        {"text": None, "label": "billing", "notes": "n", "weight": 2},
    ]
    info = fit(
        service, examples=[*TICKETS[:12], *odd, {"text": "word " * 2000, "label": "billing"}], method="lda"
    )
    found = warnings(info)
    assert {"duplicate_examples", "fields_ignored", "weights_ignored"} <= set(found)
    assert "examples[12]" in found["conflicting_labels"]
    assert "examples[13]" in found["empty_examples"]
    assert "examples[14]" in found["truncated"]
    assert "%" in found["low_label_probability"]
    assert [p.truncated for p in predict(service, ["hi", "word " * 2000]).predictions] == [False, True]


def test_the_floor_under_rare_classes_does_not_change_the_priors(service):
    info = fit(service, examples=data.rows([980, 10, 10]), estimate_size=50, method="lda")
    assert info.priors == pytest.approx({"a": 0.98, "b": 0.01, "c": 0.01})
    assert fit(service, examples=data.rows([501, 299, 200]), estimate_size=50, method="lda").priors is None


def test_fields_come_in_the_order_that_most_rows_have():
    rows = [{"b": "x", "a": "y", "label": "p"}, *({"a": str(n), "b": "x", "label": "q"} for n in range(2))]
    assert resolve(examples=rows)[0].fields == resolve(examples=rows[::-1])[0].fields == ["a", "b"]


def test_a_demonstration_without_choices_still_keeps_its_example_out():
    rows = [{"text": "Which?", "choices": [name, "z"], "label": name} for name in "ab"]
    _, kept, _ = resolve(
        kind="choice", examples=rows, prompt={"demonstrations": [{"text": "Which?", "label": "a"}]}
    )
    assert [row.label for row in kept] == ["b"]
