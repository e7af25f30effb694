"""Defines the routes of the typed-question format."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Body, Request, Response

from quadcal.api import examples
from quadcal.api.bodies import BodyRoute, as_json
from quadcal.api.forms import MULTIPART
from quadcal.errors import InvalidInput
from quadcal.logs import REQUEST_ID
from quadcal.schemas.questions import NO_ASSETS, ModelCards, QuestionsRequest, QuestionsResponse
from quadcal.server.executor import BoundedExecutor
from quadcal.service.questions import answer_questions
from quadcal.service.service import Service


class _TextRoute(BodyRoute):
    """Explains why a form is refused, which is how a client sends assets."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle(request: Request) -> Response:
            if request.headers.get("content-type", "").lower().startswith(MULTIPART):
                raise InvalidInput("wrong_content_type", f"{NO_ASSETS}.")
            return await handler(request)

        return handle


def question_routes(service: Service, predictions: BoundedExecutor) -> APIRouter:
    routes = APIRouter(prefix="/v1", route_class=_TextRoute)

    @routes.post("/systemone", response_model=QuestionsResponse)
    async def answer(
        body: Annotated[QuestionsRequest, Body(openapi_examples=examples.QUESTIONS)], request: Request
    ) -> Response:
        """Answer typed questions about one state: each with the task of its name, or else with no labels."""
        headers = _request_id()
        return await predictions.run(
            lambda: as_json(answer_questions(service, body), 200, headers), watch=request
        )

    @routes.get("/models", response_model=ModelCards)
    async def list_models() -> Response:
        """List the name that this server answers under. A request may give any name."""
        return as_json(ModelCards(), 200, _request_id())

    return routes


def _request_id() -> dict[str, str]:
    return {"x-typesafe-request-id": REQUEST_ID.get() or ""}
