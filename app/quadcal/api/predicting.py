"""The routes that use the model while the caller waits."""

from typing import Annotated

from fastapi import APIRouter, Body, Request

from quadcal.api import examples
from quadcal.api.bodies import BodyRoute
from quadcal.api.hugging_face import ClassifyRequest, LabelScore, ranked
from quadcal.api.parameters import TaskId
from quadcal.api.uploads import reading, upload
from quadcal.server.gate import Gate
from quadcal.service import pipeline
from quadcal.service.requests import EvaluateRequest, PredictRequest, ScoreRequest
from quadcal.service.responses import Evaluation, PredictResponse, ScoreResponse
from quadcal.service.service import Service


def predicting_routes(service: Service) -> APIRouter:
    routes = APIRouter(tags=["Predictions"], route_class=BodyRoute)
    predictions = Gate("predictions", service.limits.max_queue)
    evaluations = Gate("evaluations", service.limits.max_queue, threads=4, bulk=True)

    @routes.post("/predict")
    async def predict(
        body: Annotated[PredictRequest, Body(openapi_examples=examples.PREDICT)], request: Request
    ) -> PredictResponse:
        """Calibrated predictions, in the order of the inputs."""
        return await predictions.run(service.predict, body, watch=request)

    @routes.post("/models/{task_id}")
    async def classify(
        task_id: TaskId,
        body: Annotated[ClassifyRequest, Body(openapi_examples=examples.CLASSIFY)],
        request: Request,
    ) -> list[list[LabelScore]]:
        """Predictions in the shape of Hugging Face's text classification: for each input, likeliest first."""
        asked = PredictRequest(
            task_id=task_id, inputs=body.inputs if isinstance(body.inputs, list) else [body.inputs]
        )
        result = await predictions.run(service.predict, asked, watch=request)
        return [ranked(each, body.parameters) for each in result.predictions]

    @routes.post("/score")
    async def score(
        body: Annotated[ScoreRequest, Body(openapi_examples=examples.SCORE)], request: Request
    ) -> ScoreResponse:
        """The model's own log-probability of each label, with no calibrator."""
        return await predictions.run(pipeline.score, body, service.scorer, service.limits, watch=request)

    @routes.post("/calibrators/{task_id}/evaluate", openapi_extra=upload())
    async def evaluate(
        task_id: TaskId,
        body: Annotated[EvaluateRequest, Body(openapi_examples=examples.EVALUATE)],
        request: Request,
    ) -> Evaluation:
        """The report, on fresh labelled rows. Nothing is stored."""
        result = await evaluations.run(service.evaluate, task_id, body, watch=request)
        result.warnings[:0] = reading(request)[1]
        return result

    return routes
