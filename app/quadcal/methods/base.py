"""Defines the base class of calibration methods: a scikit-learn classifier over a model's scores."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, Literal, Self, TypeAlias, get_type_hints

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, create_model
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from quadcal.arrays import Bools, Floats, Ints
from quadcal.errors import Notice
from quadcal.methods.blocks import SCORES, Blocks
from quadcal.settings import Profile
from quadcal.task.prompt import Fields, Prompt
from quadcal.task.task import Kind

# This names the data that a method needs for fitting.
Needs: TypeAlias = Literal["nothing", "texts", "labels"]


class Method(ClassifierMixin, BaseEstimator):
    """Defines a calibration method.

    A subclass is a dataclass of its options that implements `_fit` and `_logits`. `X` has shape (rows,
    labels) and holds each label's log-probability, over the whole vocabulary or over the labels. `_fit`
    stores plain data in attributes that end in `_`, and `stored` lists them.
    """

    name: ClassVar[str]
    needs: ClassVar[Needs] = "labels"
    kinds: ClassVar[tuple[Kind, ...]] = ("classification",)
    # Whether column k of X must be the score of class k, rather than just a feature.
    columns_are_classes: ClassVar[bool] = False
    # Fitting chooses and reports these settings. Each is an attribute with a trailing underscore.
    chooses: ClassVar[tuple[str, ...]] = ()
    # Whether `fit` takes the examples' own rows, and whether it learns their class shares.
    learns_from_rows: ClassVar[bool] = True
    learns_shares: ClassVar[bool] = False
    # Whether it also learns from rows that have no label, and can do without any that have one.
    uses_some_labels: ClassVar[bool] = False
    # Whether exactly one label is right. If not, it learns from a mask of each row's labels, and fitting
    # sets `thresholds_`.
    exclusive: ClassVar[bool] = True
    # Whether every report tries it: it must be quick, and need nothing more from the model.
    ranked: ClassVar[bool] = True
    # Whether it is fitted on the model's scores for `reference_inputs`.
    needs_reference_scores: ClassVar[bool] = False
    # The optional operations that it offers: "batch_mean", "first_tokens" and "plane".
    supports: ClassVar[frozenset[str]] = frozenset()
    # These fitted attributes are stored. They are keys of the stored format, so they are never renamed.
    stored: ClassVar[tuple[str, ...]] = ()
    dtypes: ClassVar[tuple[type, ...]] = (np.float64,)

    def fit(self, X: ArrayLike, y: ArrayLike | None = None, groups: ArrayLike | None = None) -> Self:
        """Fit the method. Rows with the same value in `groups` share a fold in any cross-validation."""
        self.options()
        if y is None and self.needs != "labels":
            scores = validate_data(self, X, dtype=self.dtypes)
            self.classes_, targets = np.arange(scores.shape[1]), np.empty(0, dtype=int)
        else:
            scores, labels = validate_data(self, X, y, dtype=self.dtypes)
            # Integers are always classes here, however few rows each has.
            if labels.dtype.kind not in "iu":
                check_classification_targets(labels)
            self.classes_ = self._classes(np.unique(labels), scores.shape[1])
            targets = np.searchsorted(self.classes_, labels)
        self._fit(scores, targets, None if groups is None else np.unique(groups, return_inverse=True)[1])
        return self

    def fitted_on(self, blocks: Blocks, y: Ints, groups: Ints, random: Bools) -> "Method":
        """Return a fitted copy. `y` is -1 for a row with no label, and the `random` rows sample traffic."""
        bound = clone(self.bind(blocks))
        return bound.fit(bound.matrix(blocks), y if self.needs == "labels" else None, groups)

    def with_priors(self, priors: Floats | None) -> "Method":
        """Return this method, told the class shares of the texts that it is fitted on if it can use them."""
        return self

    def predict_log_proba(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return log_softmax(self._logits(self._validated(X)), axis=1)

    def predict_proba(self, X: ArrayLike) -> Floats:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: ArrayLike) -> Any:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def wants(self) -> Collection[str]:
        """Return the blocks to fit on, if they are available."""
        return (SCORES,)

    def requires(self) -> Collection[str]:
        """Return the blocks that it cannot be fitted without."""
        return self.wants()

    def can_fit(self, blocks: Blocks) -> bool:
        return set(self.requires()) <= set(blocks)

    def for_profile(self, profile: Profile, blocks: Blocks) -> "Method":
        """Return this method with any option that depends on the model's profile filled in."""
        return self

    def reference_inputs(self, prompt: Prompt, texts: Sequence[Fields]) -> tuple[Prompt, list[Fields]]:
        """Return the prompt and the inputs that reveal the model's bias, given those of the task."""
        return prompt, []

    def bind(self, blocks: Blocks) -> "Method":
        """Return this method, configured for the wanted blocks that are available."""
        return self

    def matrix(self, blocks: Blocks) -> Floats:
        """Build the `X` of a bound method from the blocks."""
        return blocks[SCORES]

    def reads(self) -> Collection[str]:
        """Return the blocks that the fitted method's predictions depend on."""
        return (SCORES,)

    def reads_first(self) -> Collection[str]:
        """Return the blocks that every prediction needs. The others matter only for the `unsure` rows."""
        return self.reads()

    def unsure(self, blocks: Blocks) -> Bools:
        """Return a mask of the rows that need every block, given those that are read first."""
        return np.ones(len(next(iter(blocks.values()))), bool)

    @property
    def unsure_share(self) -> float:
        """Return the share of traffic that is expected to be `unsure`."""
        return 1.0

    def sparing(self, blocks: Collection[str]) -> "Method":
        """Return this method without the use of these blocks, if it can choose what it reads."""
        return self

    def forgetting(self, blocks: Blocks) -> "Method":
        """Return the fitted method without any copy that it keeps of these rows' features."""
        return self

    def min_rows(self, classes: int) -> int:
        return 0 if self.needs == "nothing" else 1

    def working_bytes(self, rows: int, labels: int, widths: Mapping[str, int]) -> int:
        """Estimate the peak memory of fitting. `widths` has the columns of each block besides the scores."""
        return 8 * 8 * rows * labels

    def chosen(self) -> dict[str, Any]:
        """Return the settings that fitting chose."""
        return {name: getattr(self, name + "_") for name in self.chooses}

    def notices(self, labels: Sequence[str]) -> list[Notice]:
        """Return warnings about this fit, given the names of the classes."""
        return []

    def options(self) -> dict[str, Any]:
        """Return the options as JSON values. Raise `ValueError` if one is invalid."""
        model = type(self).options_model()
        return model(**{name: getattr(self, name) for name in model.model_fields}).model_dump(mode="json")

    def state(self) -> dict[str, Any]:
        """Return the name, parameters and fitted attributes, which `from_state` restores."""
        learned = {name: value for name, value in vars(self).items() if name.endswith("_")}
        return {"name": self.name, "params": self.get_params(), "learned": learned}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        method = cls(**state["params"])
        for name, value in state["learned"].items():
            setattr(method, name, value)
        return method

    @classmethod
    @cache
    def options_model(cls) -> type[BaseModel]:
        """Return the schema of a request's options: every field except those that the service sets."""
        hints = get_type_hints(cls, include_extras=True)
        fields: dict[str, Any] = {
            field.name: (hints[field.name], field.default)
            for field in dataclasses.fields(cls)
            if field.name not in ("random_state", "blocks", "priors", "background", "spared")
        }
        return create_model(
            cls.__name__, __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields
        )

    def _validated(self, X: ArrayLike) -> Floats:
        """Check the rows to predict. scikit-learn's check takes longer than predicting for one valid row."""
        if (
            type(X) is np.ndarray
            and X.dtype in self.dtypes
            and X.shape[1:] == (getattr(self, "n_features_in_", None),)
            and len(X)
            and np.isfinite(X).all()
            and not hasattr(self, "feature_names_in_")
        ):
            return X
        return validate_data(self, X, dtype=self.dtypes, reset=False)

    def _classes(self, seen: Any, columns: int) -> Any:
        if not self.columns_are_classes or len(seen) == columns:
            return seen
        if seen.dtype.kind in "iu" and seen.min() >= 0 and seen.max() < columns:
            return np.arange(columns)
        raise ValueError(f"X has {columns} columns but y has {len(seen)} classes; give y as column numbers.")

    def _fit(self, X: Floats, y: Ints, groups: Ints | None) -> None:
        """Learn the fitted attributes. `y` indexes `classes_`, and is empty if no labels were given."""

    def _logits(self, X: Floats) -> Floats:
        """Return log-probabilities of shape (rows, classes), up to a constant in each row."""
        raise NotImplementedError
