"""Defines the methods that run a model while the caller waits."""

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from typing import Any, Unpack, cast

from ...answers import (
    Evaluation,
    Predictions,
    Scores,
)
from .. import bodies, responses
from ..batches import in_batches
from ..bodies import Examples, Inputs, Row, as_rows, json_body
from ..frames import is_frame, predictions_frame, require_pandas
from ..responses import about_version, having
from ..settings import (
    EstimateSettings,
    EvaluateSettings,
    Labels,
    PredictSettings,
    ScoreSettings,
)
from .base import RouteGroup, segment, task_path

_TALLIED_ROWS = 2000


class PredictionRoutes(RouteGroup):
    async def predict(
        self,
        task_id: str,
        inputs: Inputs,
        *,
        batch_rows: int | None = None,
        **settings: Unpack[PredictSettings],
    ) -> Predictions:
        """Return a prediction for each input. Many are sent in batches, which one version answers."""
        post = partial(self._call, "POST", "/predict", about_version(predictions=list))
        return await in_batches(post, {"task_id": task_id, **settings}, as_rows(inputs), batch_rows)

    async def predict_frame(
        self,
        task_id: str,
        inputs: Inputs,
        *,
        batch_rows: int | None = None,
        **settings: Unpack[PredictSettings],
    ) -> Any:
        """Return the predictions as a pandas data frame, under the index of a frame or a series of inputs.

        The frame's `attrs` hold the rest of the answer, such as `version` and `warnings`.
        """
        require_pandas()
        answer = await self.predict(task_id, inputs, batch_rows=batch_rows, **settings)
        return predictions_frame(answer, inputs)

    async def classify(
        self, task_id: str, inputs: Inputs, top_k: int | None = None
    ) -> list[list[dict[str, Any]]]:
        """Return each input's labels and scores in Hugging Face's format, from a single request."""
        body = json_body({"inputs": as_rows(inputs), "parameters": {"top_k": top_k}})
        return await self._call("POST", f"/models/{segment(task_id)}", responses.lists, **body)

    async def score(
        self,
        labels: Labels,
        inputs: Inputs,
        *,
        batch_rows: int | None = None,
        **settings: Unpack[ScoreSettings],
    ) -> Scores:
        """Return the model's own log-probability of each label, with no calibrator."""
        post = partial(self._call, "POST", "/score", having(labels=list, log_probs=list))
        return await in_batches(post, {"labels": labels, **settings}, as_rows(inputs), batch_rows)

    async def evaluate(
        self, task_id: str, examples: Examples | None = None, **settings: Unpack[EvaluateSettings]
    ) -> Evaluation:
        """Return a report of how the task's calibrator performs on labelled examples.

        With no examples it runs on the task's logged rows, and `shadow` lists the answers that would change.
        """
        body = (
            json_body(bodies.request_keys(settings))
            if examples is None
            else await self._body(examples, settings)
        )
        return await self._call("POST", task_path(task_id, "evaluate"), about_version(), **body)

    async def estimate(
        self,
        task_id: str,
        inputs: Examples,
        examples: Examples | None = None,
        **settings: Unpack[EstimateSettings],
    ) -> dict[str, Any]:
        """Return each label's true share of the inputs, with a 95% interval.

        `examples` are labelled rows that were drawn from the inputs at random. Rows are sent in batches.
        """
        post = partial(self._call, "POST", task_path(task_id, "estimate"), about_version(shares=dict))
        if bodies.is_file(inputs) or is_frame(inputs):
            return await post(**bodies.batch_form(inputs, examples, settings))
        rows, keys = iter(cast(Iterable[Row], inputs)), bodies.request_keys(settings)
        held = list(islice(rows, 1))
        tallying: dict[str, Any] = {key: keys[key] for key in ("by", "version", "tally") if key in keys}
        # Only the last row goes with the examples, so that they are predicted once.
        while more := list(islice(rows, _TALLIED_ROWS)):
            earlier = await in_batches(post, tallying, [*held, *more[:-1]], _TALLIED_ROWS)
            held, tallying = more[-1:], tallying | {key: earlier[key] for key in ("version", "tally")}
        if examples is not None and bodies.needs_form(examples, settings):
            return await post(**bodies.batch_form(held, examples, keys | tallying))
        return await post(
            **json_body(keys | tallying | {"inputs": held, "examples": as_rows(examples or [])})
        )

    async def ask(
        self, state: str | Mapping[str, Any] | list[Any], questions: Mapping[str, Mapping[str, Any]]
    ) -> dict[str, Any]:
        """Answer typed questions about one state, and return each answer under its question's name."""
        body = json_body({"state": state, "questions": questions})
        return (await self._call("POST", "/v1/systemone", having(answers=dict), **body))["answers"]

    async def question_models(self) -> list[dict[str, str]]:
        """Return the models that the typed-question format lists."""
        return (await self._get("/v1/models", having(models=list)))["models"]
