import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from quadcal import Classifier, Client, errors
from tests import calls, data
from tests.tiny import TICKETS

TEXTS, LABELS = ([row[key] for row in TICKETS[:48]] for key in ("text", "label"))


def test_it_works_in_cross_val_score(model_folder):
    # The two classes differ in a way that even a random model shows.
    texts = [f"{text[:30]}{' !!!' * 4 * (n % 2)}" for n, text in enumerate(TEXTS)]
    classifier = Classifier(model_folder, "probe", report=False)
    assert (
        cross_val_score(
            classifier, texts, np.arange(48) % 2, cv=3, scoring="roc_auc", error_score="raise"
        ).min()
        > 0.9
    )


def test_it_shares_a_store_with_a_server(api, store_folder, model_folder, encoder_folder):
    own = Classifier(model_folder, settings={"encoder": encoder_folder}).fit(TEXTS, LABELS)
    assert own.save("from-python", store_folder) == 1
    with Client(str(api.base_url)) as client:
        theirs = client.fit(TICKETS[:48], task_id="from-server")
        served = [
            list(each["probabilities"].values())
            for each in client.predict("from-python", TEXTS[:5])["predictions"]
        ]
    loaded = Classifier.load("from-server", store_folder)
    assert (loaded.report_, list(loaded.classes_), loaded.model) == (
        theirs["report"],
        theirs["labels"],
        model_folder,
    )
    for classifier in (own, loaded, pickle.loads(pickle.dumps(own))):
        np.testing.assert_allclose(classifier.predict_proba(np.array(TEXTS[:5])), served, atol=1e-3)
    assert loaded.save("from-python", store_folder) == 2
    assert own.predict([]).shape == (0,)


@pytest.mark.parametrize("classes", [[10, 9], [True, False], [0.5, 1.5], ["b", "a"]])
def test_classes_keep_their_type_and_their_columns(classes):
    rows = data.rows([20, 20], signal=9, names=[str(each).lower() for each in classes])
    y = [classes[list(row["log_probs"]).index(row["label"])] for row in rows]
    classifier = Classifier(report=False).fit(rows, y)
    assert (classifier.classes_.tolist(), classifier.predict(rows).tolist()) == (sorted(classes), y)


def test_labels_as_numpy_and_pandas_have_them(tmp_path):
    rows = data.rows([10, 10], signal=9, names="01")
    y = np.array([int(row["label"]) for row in rows])
    for labels in (np.unique(y), {0: "no", 1: "yes"}):
        Classifier(labels=labels, priors={0: 0.4}, report=False).fit(rows, y).save("t", tmp_path)
    assert Classifier.load("t", tmp_path).score(rows, y) == 1
    with pytest.raises(errors.InvalidInput, match=r"none on examples\[19\]"):
        Classifier(method="quadcal").fit(rows, [*map(str, y[:-1]), np.nan])


@pytest.mark.parametrize("count", [0, 12])
def test_a_declared_label_needs_no_example(model_folder, encoder_folder, count):
    classifier = Classifier(
        model_folder, labels={10: "late", 9: "lost", 2: "fine"}, settings={"encoder": encoder_folder}
    ).fit(TEXTS[:count], [9, 10, None] * (count // 3))
    assert classifier.classes_.tolist() == [2, 9, 10]
    assert (classifier.predict_proba(TEXTS[12:14]) > 0).tolist() == [[True] * 3] * 2


def test_scores_may_lack_labels_and_a_loaded_classifier_fits_again(tmp_path):
    rows = data.rows([10, 10, 2], signal=9, names="012")
    y = [None if row["label"] == "2" else int(row["label"]) for row in rows]
    Classifier(labels=[0, 1, 2]).fit(rows, y).save("t", tmp_path)
    again = clone(Classifier.load("t", tmp_path)).fit(rows, [own if own is None else str(own) for own in y])
    assert (again.method, again.classes_.tolist()) == ("auto", ["0", "1", "2"])
    assert again.predict(rows).tolist() == [row["label"] for row in rows]


def test_mistakes_are_named(tmp_path, service):
    tagged = [{"text": text, "labels": ["x", "y"][: n % 3]} for n, text in enumerate(TEXTS[:6])]
    calls.fit(service, task_id="tagged", kind="multilabel", examples=tagged)
    with pytest.raises(NotFittedError):
        Classifier().predict(["a"])
    for call, message in (
        (lambda: Classifier().fit(["a", "b"], ["x"]), "2 rows"),
        (lambda: Classifier().fit(["a", "b"], [["x", "y"], []]), "multilabel"),
        (lambda: Classifier().fit(["a", "b"], np.eye(2)), "multilabel"),
        (lambda: Classifier().fit(["a", "b"], pd.DataFrame({"x": [0, 1], "y": [1, 1]})), "multilabel"),
        (lambda: Classifier.load("tagged", tmp_path), "one label for each input"),
        (lambda: Classifier().fit("ab", "xy"), "in a list"),
        (lambda: Classifier(prompt={"shot": 1}).fit(TEXTS, LABELS), "prompt.shot"),
        (lambda: Classifier(settings={"gpu": 1}).fit(TEXTS, LABELS), "gpu"),
        (
            lambda: Classifier(report=False).fit(data.rows([2, 2]), list("abab")).save("../x", tmp_path),
            "task_id",
        ),
        (lambda: Classifier.load("t", tmp_path / "none"), "no store"),
    ):
        with pytest.raises(errors.QuadCalError, match=message):
            call()
