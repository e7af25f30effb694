"""Defines the routes that use the model while the caller waits. Threads serialize their large answers."""

from typing import Annotated

from fastapi import APIRouter, Body, Request, Response

from quadcal.api import examples
from quadcal.api.bodies import BatchRoute, BodyRoute, as_json
from quadcal.api.forms import upload_form
from quadcal.api.hugging_face import ClassifyRequest, LabelScore, ranked
from quadcal.api.parameters import TaskId, Version
from quadcal.api.routes.questions import question_routes
from quadcal.api.uploads import file_info
from quadcal.schemas.requests import EstimateRequest, EvaluateRequest, PredictRequest, ScoreRequest
from quadcal.schemas.responses import Estimates, Evaluation, PredictResponse, ScoreResponse, TaskInterface
from quadcal.server.access import require_admin
from quadcal.server.executor import BoundedExecutor
from quadcal.service import predict as use_cases
from quadcal.service import tasks
from quadcal.service.estimate import estimate as estimate_shares
from quadcal.service.score import score_labels
from quadcal.service.service import Service


def prediction_routes(service: Service) -> APIRouter:
    routes = APIRouter(tags=["Predictions"], route_class=BodyRoute)
    predictions = BoundedExecutor("predictions", service.limits.max_queue)
    evaluations = BoundedExecutor("evaluations", service.limits.max_queue, threads=4, bulk=True)

    @routes.post("/predict", response_model=PredictResponse)
    async def predict(
        body: Annotated[PredictRequest, Body(openapi_examples=examples.PREDICT)], request: Request
    ) -> Response:
        """Return calibrated predictions, in the order of the inputs."""
        if body.explain:
            require_admin("explain, which shows other people's texts,")
        content = await predictions.run(lambda: use_cases.predicted(service, body).json(), watch=request)
        return Response(content, media_type="application/json")

    @routes.get("/models/{task_id}")
    def interface(
        task_id: TaskId,
        version: Version = None,
    ) -> TaskInterface:
        """Return a version's labels, fields and columns. A predict key may call it."""
        return tasks.interface(service, task_id, version)

    @routes.post("/models/{task_id}", response_model=list[list[LabelScore]])
    async def classify(
        task_id: TaskId,
        body: Annotated[ClassifyRequest, Body(openapi_examples=examples.CLASSIFY)],
        request: Request,
    ) -> Response:
        """Predict in the format of Hugging Face's text classification, with the likeliest label first."""

        def work() -> Response:
            inputs = body.inputs if isinstance(body.inputs, list) else [body.inputs]
            top_k = body.parameters.top_k if body.parameters else None
            asked = PredictRequest(task_id=task_id, inputs=inputs, top_k=top_k)
            lists = b",".join(map(ranked, use_cases.predicted(service, asked).predictions))
            return Response(b"[%s]" % lists, media_type="application/json")

        return await predictions.run(work, watch=request)

    @routes.post("/score", response_model=ScoreResponse)
    async def score(
        body: Annotated[ScoreRequest, Body(openapi_examples=examples.SCORE)], request: Request
    ) -> Response:
        """Return the model's own log-probability of each label, with no calibrator."""
        return await predictions.run(
            lambda: as_json(score_labels(body, service.scorer, service.limits)), watch=request
        )

    @routes.post(
        "/calibrators/{task_id}/evaluate",
        openapi_extra=upload_form(
            by="A column. Adds `slices`, one for each of its values.",
            baseline="A version. Adds `comparison` with it.",
            out_of_scope='A label that means "none of these". Repeat it to name several.',
        ),
    )
    async def evaluate(
        task_id: TaskId,
        body: Annotated[EvaluateRequest, Body(openapi_examples=examples.EVALUATE)],
        request: Request,
    ) -> Evaluation:
        """Measure a version on new labelled rows or, with none, on the logged rows. Nothing is stored."""
        result = await evaluations.run(use_cases.evaluate, service, task_id, body, watch=request)
        result.warnings[:0] = file_info(request)[1]
        return result

    batches = APIRouter(route_class=BatchRoute)

    @batches.post(
        "/calibrators/{task_id}/estimate",
        openapi_extra=upload_form(
            examples="A file of labelled rows, drawn from this batch at random.",
            same_traffic="true if the task's own random rows are a sample of this batch.",
            by="A column. Adds `slices`, one for each of its values.",
        ),
    )
    async def estimate(
        task_id: TaskId,
        body: Annotated[EstimateRequest, Body(openapi_examples=examples.ESTIMATE)],
        request: Request,
    ) -> Estimates:
        """Estimate each label's true share of a batch, with a 95% interval. Nothing is stored."""
        result = await evaluations.run(estimate_shares, service, task_id, body, watch=request)
        result.warnings[:0] = file_info(request)[1]
        return result

    routes.include_router(batches)
    routes.include_router(question_routes(service, predictions))
    return routes
