"""Offers the service's fit and predict as a scikit-learn classifier of texts, with no server."""

import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
from pydantic import ValidationError
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from quadcal.arrays import Floats
from quadcal.backends.registry import model_settings_for, open_scorer
from quadcal.calibrator import Fit
from quadcal.errors import InvalidInput, explain
from quadcal.pipeline.fit import plan_and_fit
from quadcal.pipeline.predict import predict_rows, read_inputs
from quadcal.pipeline.resolve import resolve_fit
from quadcal.pipeline.specs import FitSpec, PredictSpec
from quadcal.scoring.base import Scorer
from quadcal.service import tasks
from quadcal.service.service import Service
from quadcal.service.versions import FitContext, active_task, first_files, publish, settle
from quadcal.settings import DEFAULT_MODEL, ModelSettings, WorkerSettings
from quadcal.store.opening import open_store
from quadcal.task.values import repaired, scalar_to_text

# Clones, such as those of cross-validation, share one loaded model.
_open = lru_cache(maxsize=2)(open_scorer)
_open_lock = threading.Lock()


@dataclass(repr=False, eq=False)
class Classifier(ClassifierMixin, BaseEstimator):
    """Classifies texts with a calibrated language model. `X` is a list of texts, or of the API's rows.

    `method` to `seed` are the keys of `POST /calibrators`. `settings` has any other flags of the model or
    the worker, as in `{"device": "cpu"}`. With `report` off a fit is quicker, and measures nothing.

    With `auto`, a row whose label is None is learned from as an unlabelled text, and a label in `labels`
    needs no example.
    """

    model: str = DEFAULT_MODEL
    method: str = "auto"
    options: Mapping[str, Any] | None = None
    labels: Mapping[Any, Any] | Iterable[Any] | None = None
    prompt: Mapping[str, Any] | None = None
    scoring: str = "sum"
    priors: Mapping[Any, float] | None = None
    seed: int = 0
    report: bool = True
    settings: Mapping[str, Any] | None = None

    def fit(self, X: Iterable[Any], y: Iterable[Any]) -> Self:
        rows, given = _rows(X), _targets(y)
        if np.shape(given) != (len(rows),):
            raise InvalidInput(
                "invalid_request", f"X has {len(rows)} rows, but y has the shape {np.shape(given)}."
            )
        names = [None if _missing(label) else _label_name(label) for label in given]
        declared = (
            self.labels if self.labels is None or isinstance(self.labels, Mapping) else list(self.labels)
        )
        # A declared label may have no example, and keeps its type all the same.
        classes = {_label_name(label): label for label in declared or ()}
        classes |= {name: label for name, label in zip(names, given) if name is not None}
        keys = {name: getattr(self, name) for name in ("method", "options", "prompt", "scoring", "seed")}
        keys |= {
            "labels": sorted(classes) if declared is None else _label_names(declared),
            "priors": _label_names(self.priors),
        }
        examples = [row | {"label": name} for row, name in zip(rows, names)]
        try:
            request = FitSpec(
                examples=examples, **{key: value for key, value in keys.items() if value is not None}
            )
        except ValidationError as error:
            raise InvalidInput("invalid_request", explain(error.errors()) + ".") from None
        # With no rows at all, the model is needed to start from the labels' names.
        scorer = self._scorer(rows or [{}]) if resolve_fit(request)[0].has_scores else None
        return self._set_fit(plan_and_fit(request, scorer, self.report), classes)

    def predict_proba(self, X: Iterable[Any]) -> Floats:
        """Return the probabilities, with a column for each of `classes_`."""
        check_is_fitted(self)
        rows = _rows(X)
        calibrator = self._fit.calibrator
        inputs, labels = read_inputs(calibrator.task, rows, "inputs"), list(calibrator.task.labels)
        answers = predict_rows(
            calibrator, inputs, PredictSpec(), self._scorer(rows) if calibrator.task.prompt else None
        )
        return answers.probabilities[:, list(map(labels.index, self._names))]

    def predict(self, X: Iterable[Any]) -> Any:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: Iterable[Any], y: Iterable[Any], sample_weight: Any = None) -> float:
        """Return the accuracy. Labels are compared as text, since a loaded calibrator's are strings."""
        return accuracy_score(_label_names(y), _label_names(self.predict(X)), sample_weight=sample_weight)

    def save(
        self, task_id: str, store: str | os.PathLike[str] = "models_store", activate: bool = True
    ) -> int:
        """Store the calibrator as the task's next version, which a server on that store serves at once."""
        check_is_fitted(self)
        service = Service(open_store(os.fspath(store)), None)
        history = service.registry.history(task_id)
        version = publish(
            service, task_id, first_files(self._fit, active_task(history), FitContext.of(history), activate)
        )
        settle(service, task_id)
        return version

    @classmethod
    def load(
        cls,
        task_id: str,
        store: str | os.PathLike[str] = "models_store",
        version: int | None = None,
        model: str | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> Self:
        """Load that version, or the active one. By default it runs on the model that it was fitted on."""
        clf = cls(model=model or DEFAULT_MODEL, settings=settings)
        chosen = model or (settings or {}).get("worker_url")
        service = Service(open_store(os.fspath(store), create=False), clf._scorer([{}]) if chosen else None)
        history, version, calibrator = tasks.load(service, task_id, version, needs="Classifier")
        summary = (stored := history.open(version)).summary()
        if not chosen:
            recorded = model_settings_for(summary.model_dump())
            clf.model, clf.settings = (recorded.pop("model", DEFAULT_MODEL), recorded | dict(settings or {}))
        clf.set_params(labels=summary.label_words, prompt=summary.prompt and summary.prompt.model_dump())
        clf.set_params(**summary.model_dump(include={"method", "options", "scoring", "priors", "seed"}))
        training = history.training_set_if_kept(version)
        return clf._set_fit(Fit(calibrator, training, summary, stored.student_files()), {})

    def _set_fit(self, fit: Fit, classes: Mapping[str, Any]) -> Self:
        names = list(fit.calibrator.task.labels)
        values = np.array([classes.get(name, name) for name in names])
        order = np.argsort(values)
        self._fit, self._names, self.classes_ = fit, [names[index] for index in order], values[order]
        summary = fit.summary.model_dump(mode="json")
        self.report_, self.warnings_ = summary["report"], summary["warnings"]
        return self

    def _scorer(self, rows: list[dict[str, Any]]) -> Scorer | None:
        if all(row.get("log_probs") is not None for row in rows):
            return None
        given = {"model": os.fspath(self.model), **(self.settings or {})}
        remote = {name: given.pop(name) for name in vars(WorkerSettings()) if name in given}
        if unknown := set(given) - set(vars(ModelSettings())):
            raise InvalidInput(
                "invalid_settings", f"settings has {sorted(unknown)}, which are not flags of the model."
            )
        with _open_lock:
            return _open(ModelSettings(**given), WorkerSettings(**remote))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags


def _rows(X: Any) -> list[dict[str, Any]]:
    if isinstance(X, str | Mapping):
        detail = "X must be a list of texts or rows."
        raise InvalidInput("invalid_request", detail, hint="Put a single one in a list.")
    items = X.to_dict("records") if hasattr(X, "columns") else X.tolist() if hasattr(X, "tolist") else X
    # A ColumnTransformer passes one column of texts as an array of shape (n, 1).
    items = (item[0] if isinstance(item, list) and len(item) == 1 else item for item in items)
    rows = (dict(item) if isinstance(item, Mapping) else {"text": item} for item in items)
    return repaired([{key: None if _missing(value) else value for key, value in row.items()} for row in rows])


def _targets(y: Any) -> list[Any]:
    """Return a label for each row, and refuse the lists or the matrix of a task with several."""
    given = None if getattr(y, "ndim", 1) > 1 else list(y)
    if given is None or any(isinstance(own, list | tuple | set | frozenset | np.ndarray) for own in given):
        detail = "Classifier takes one label for each row, in a flat y."
        hint = 'For several, fit with kind="multilabel" through quadcal.Client.'
        raise InvalidInput("invalid_request", detail, hint=hint)
    return given


def _missing(value: Any) -> bool:
    """Return whether the value is None, or what a data frame uses for a missing value."""
    return value is None or type(value).__name__ == "NAType" or (isinstance(value, float) and value != value)


def _label_name(label: Any) -> str:
    return str(scalar_to_text(label.item() if isinstance(label, np.generic) else label))


def _label_names(labels: Any) -> Any:
    if isinstance(labels, Mapping):
        return {_label_name(label): value for label, value in labels.items()}
    return None if labels is None else list(map(_label_name, labels))
