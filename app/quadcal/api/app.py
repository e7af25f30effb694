"""The API's routes. They move data in and out, and leave the work to the service, off the event loop."""

from typing import Annotated

from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from fastapi import Body, FastAPI, Path, Query, Request, Response
from fastapi.responses import RedirectResponse

from quadcal.api import examples
from quadcal.api.bodies import BodyRoute, upload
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
from quadcal.store.base import TASK_ID_PATTERN

TaskId = Annotated[str, Path(pattern=TASK_ID_PATTERN, openapi_examples=examples.TASK_ID)]

_DESCRIPTION = (
    "Fit a calibrator on about 100 labelled examples with `POST /calibrators`, then call `POST /predict`."
)


def create_api(service: Service) -> FastAPI:
    scorer = service.scorer
    app = create_server("QuadCal", scorer.identity if scorer else lambda: None, description=_DESCRIPTION)
    app.router.route_class = BodyRoute
    # Each has threads of its own, so that fits never hold up predictions, nor either one the probes.
    fits, predictions = CapacityLimiter(4), CapacityLimiter(64)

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
        return _located(await run_sync(service.fit, body, limiter=fits), request, response)

    @app.post("/calibrators/{task_id}/refit", status_code=201, tags=["Calibrators"])
    async def refit(
        task_id: TaskId,
        body: Annotated[RefitRequest, Body(openapi_examples=examples.REFIT)],
        request: Request,
        response: Response,
    ) -> CalibratorInfo:
        """Add a version with another method or other priors, from the stored examples and their scores."""
        return _located(await run_sync(service.refit, task_id, body, limiter=fits), request, response)

    @app.post("/calibrators/{task_id}/evaluate", tags=["Calibrators"], openapi_extra=upload())
    async def evaluate(
        task_id: TaskId, body: Annotated[EvaluateRequest, Body(openapi_examples=examples.EVALUATE)]
    ) -> Evaluation:
        """The report, on fresh labelled rows. Nothing is stored."""
        return await run_sync(service.evaluate, task_id, body, limiter=fits)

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
        body: Annotated[PredictRequest, Body(openapi_examples=examples.PREDICT)],
    ) -> PredictResponse:
        """Calibrated predictions, in the order of the inputs."""
        return await run_sync(service.predict, body, limiter=predictions)

    @app.post("/score", tags=["Predictions"])
    async def score(body: Annotated[ScoreRequest, Body(openapi_examples=examples.SCORE)]) -> ScoreResponse:
        """The model's own log-probability of each label, with no calibrator."""
        return await run_sync(pipeline.score, body, scorer, limiter=predictions)

    @app.get("/methods", tags=["Calibrators"])
    def methods() -> MethodList:
        """Each method, what it needs, and its options."""
        return list_methods()

    return app


def _located(info: CalibratorInfo, request: Request, response: Response) -> CalibratorInfo:
    response.headers["Location"] = f"{request.scope['root_path']}/calibrators/{info.task_id}"
    return info
