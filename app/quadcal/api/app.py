"""The API's routes. They move data in and out, and leave the work to the service, off the event loop."""

from typing import Annotated

from fastapi import Body, FastAPI, Path, Query, Request, Response
from fastapi.responses import RedirectResponse

from quadcal.api import examples
from quadcal.api.bodies import BodyRoute, upload
from quadcal.gate import Gate
from quadcal.server import create_server
from quadcal.service import pipeline
from quadcal.service.requests import EvaluateRequest, FitRequest, PredictRequest, RefitRequest, ScoreRequest
from quadcal.service.responses import (
    CalibratorInfo,
    CalibratorList,
    Evaluation,
    MethodList,
    PredictResponse,
    ScoreResponse,
)
from quadcal.service.service import Service, list_methods
from quadcal.settings import DEFAULT_MAX_QUEUE
from quadcal.store.base import TASK_ID_PATTERN

TaskId = Annotated[str, Path(pattern=TASK_ID_PATTERN, openapi_examples=examples.TASK_ID)]

_DESCRIPTION = (
    "Fit a calibrator on about 100 labelled examples with `POST /calibrators`, then call `POST /predict`."
)


def create_api(service: Service, max_queue: int = DEFAULT_MAX_QUEUE) -> FastAPI:
    scorer = service.scorer
    app = create_server("QuadCal", scorer.identity if scorer else lambda: None, description=_DESCRIPTION)
    app.router.route_class = BodyRoute
    fits, predictions = Gate(max_queue, threads=4, bulk=True), Gate(max_queue)

    @app.get("/", include_in_schema=False)
    async def home() -> RedirectResponse:
        return RedirectResponse("docs")

    @app.post(
        "/calibrators",
        status_code=201,
        tags=["Calibrators"],
        openapi_extra=upload(task_id="Generated if left out.", method="See GET /methods."),
    )
    async def fit(
        body: Annotated[FitRequest, Body(openapi_examples=examples.FIT)], request: Request, response: Response
    ) -> CalibratorInfo:
        """Fit and store a calibrator. Fitting a task again adds a version, which predictions then use."""
        return _located(await fits.run(service.fit, body), request, response)

    @app.post("/calibrators/{task_id}/refit", status_code=201, tags=["Calibrators"])
    async def refit(
        task_id: TaskId,
        body: Annotated[RefitRequest, Body(openapi_examples=examples.REFIT)],
        request: Request,
        response: Response,
    ) -> CalibratorInfo:
        """Add a version with another method or other priors, from the stored examples and their scores."""
        return _located(await fits.run(service.refit, task_id, body), request, response)

    @app.post("/calibrators/{task_id}/evaluate", tags=["Calibrators"], openapi_extra=upload())
    async def evaluate(
        task_id: TaskId,
        body: Annotated[EvaluateRequest, Body(openapi_examples=examples.EVALUATE)],
        request: Request,
    ) -> Evaluation:
        """The report, on fresh labelled rows. Nothing is stored."""
        return await fits.run(service.evaluate, task_id, body, watch=request)

    @app.get("/calibrators", tags=["Calibrators"])
    def list_calibrators(
        cursor: str = "", limit: Annotated[int, Query(ge=1, le=1000)] = 100
    ) -> CalibratorList:
        """The latest version of each task, in order of `task_id`."""
        return service.page(cursor, limit)

    @app.get("/calibrators/{task_id}", tags=["Calibrators"])
    def get_calibrator(task_id: TaskId) -> CalibratorInfo:
        """The task's latest version."""
        return service.describe(task_id)

    @app.delete("/calibrators/{task_id}", status_code=204, tags=["Calibrators"])
    def delete_calibrator(task_id: TaskId) -> None:
        """Remove every version of the task, with its examples."""
        service.delete(task_id)

    @app.post("/predict", tags=["Predictions"])
    async def predict(
        body: Annotated[PredictRequest, Body(openapi_examples=examples.PREDICT)], request: Request
    ) -> PredictResponse:
        """Calibrated predictions, in the order of the inputs."""
        return await predictions.run(service.predict, body, watch=request)

    @app.post("/score", tags=["Predictions"])
    async def score(
        body: Annotated[ScoreRequest, Body(openapi_examples=examples.SCORE)], request: Request
    ) -> ScoreResponse:
        """The model's own log-probability of each label, with no calibrator."""
        return await predictions.run(pipeline.score, body, scorer, watch=request)

    @app.get("/methods", tags=["Calibrators"])
    def methods() -> MethodList:
        """Each method, what it needs, and its options."""
        return list_methods()

    return app


def _located(info: CalibratorInfo, request: Request, response: Response) -> CalibratorInfo:
    response.headers["Location"] = f"{request.scope['root_path']}/calibrators/{info.task_id}"
    return info
