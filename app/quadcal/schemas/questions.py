"""Defines the request and the responses of the typed-question format, `POST /v1/systemone`."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from pydantic import BaseModel, Field, model_validator

from quadcal.arrays import Floats
from quadcal.schemas.responses import Optional

MAX_QUESTIONS, MAX_OPTIONS, MAX_LEVELS = 64, 255, 26
NO_ASSETS = "This server reads only text, and no assets such as images. Describe them in state, as JSON"

Content: TypeAlias = str | dict[str, Any] | list[Any]
Source: TypeAlias = Literal["task", "label_free"]


def as_text(content: Content | None) -> str:
    """Return a string as it is, and any other content as JSON."""
    return (
        content or ""
        if content is None or isinstance(content, str)
        else json.dumps(content, ensure_ascii=False)
    )


class _Answer(BaseModel):
    source: Source = Field(default="label_free", description="`task` if the task of that name answered.")
    version: Optional[int] = Field(default=None, description="The task's version.")
    novelty: Optional[float] = None
    answered_by: Optional[Literal["student", "encoder", "model"]] = None
    truncated: bool = False


class ChoiceAnswer(_Answer):
    type: Literal["choice"] = "choice"
    choice: str
    probabilities: dict[str, float]
    confidence: float = Field(description="0 if the options are equally likely, and 1 if one is certain.")


class NoulAnswer(_Answer):
    type: Literal["noul"] = "noul"
    noul: float = Field(description="The probability of yes.")


class ScoreAnswer(_Answer):
    type: Literal["score"] = "score"
    score: float = Field(description="The expected level, counted from 0.")
    legend: dict[str, Content] = Field(description="Each level's criteria, as they were sent.")
    probabilities: dict[str, float]
    confidence: float = Field(
        description="1 if one level is certain, falling as the probability spreads from it."
    )


class _TextOnly(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _refuse_assets(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("assets"):
            raise ValueError(NO_ASSETS)
        return given


class _Question(_TextOnly):
    instructions: Content | None = None


class ChoiceQuestion(_Question):
    type: Literal["choice"]
    criteria: dict[str, Content | None] = Field(
        min_length=1, max_length=MAX_OPTIONS, description="Each option's description."
    )

    def options(self) -> dict[str, str]:
        """Return each option's description, which may be empty."""
        return {name: as_text(own) for name, own in self.criteria.items()}

    def spellings(self) -> list[Sequence[str]]:
        """Return the lists of labels by which a task may name the options."""
        return [list(self.criteria)]

    def answer(self, probabilities: Floats) -> ChoiceAnswer:
        even = 1 / len(probabilities)
        return ChoiceAnswer(
            choice=list(self.criteria)[probabilities.argmax()],
            probabilities=dict(zip(self.criteria, probabilities.tolist())),
            confidence=np.clip((probabilities.max() - even) / (1 - even), 0, 1) if even < 1 else 1,
        )


class NoulQuestion(_Question):
    type: Literal["noul"]
    criteria: dict[Literal["true", "false"], Content | None] | None = None

    def options(self) -> dict[str, str]:
        given = self.criteria or {}
        return {"true": as_text(given.get("true")), "false": as_text(given.get("false"))}

    def spellings(self) -> list[Sequence[str]]:
        return [("true", "false"), ("yes", "no"), ("1", "0")]

    def answer(self, probabilities: Floats) -> NoulAnswer:
        return NoulAnswer(noul=probabilities[0])


class ScoreQuestion(_Question):
    type: Literal["score"]
    criteria: list[Content] = Field(
        min_length=1, max_length=MAX_LEVELS, description="The levels, lowest first."
    )

    def options(self) -> dict[str, str]:
        return {str(level): as_text(own) for level, own in enumerate(self.criteria)}

    def spellings(self) -> list[Sequence[str]]:
        return [list(self.options().values()), list(self.options())]

    def answer(self, probabilities: Floats) -> ScoreAnswer:
        levels = np.arange(len(probabilities))
        spread = probabilities @ np.abs(levels - probabilities.argmax())
        return ScoreAnswer(
            score=probabilities @ levels,
            legend=dict(zip(self.options(), self.criteria)),
            probabilities=dict(zip(self.options(), probabilities.tolist())),
            confidence=max(1 - spread / (np.abs(levels - levels.mean()).mean() or 1), 0),
        )


Question: TypeAlias = Annotated[ChoiceQuestion | NoulQuestion | ScoreQuestion, Field(discriminator="type")]
TypedAnswer: TypeAlias = ChoiceAnswer | NoulAnswer | ScoreAnswer


class QuestionsRequest(_TextOnly):
    """Asks questions about one state. As in other servers of this format, unknown keys are ignored."""

    model: str = Field(default="quadcal", description="Any name is accepted.")
    state: Content = Field(description="What is judged. For a task, an object may hold its fields.")
    questions: dict[str, Question] = Field(
        min_length=1,
        max_length=MAX_QUESTIONS,
        description="A question named after a task is answered by that task.",
    )


class Usage(BaseModel):
    """Is here because clients require it. Tokens are not counted."""

    input_tokens: int = 0
    output_tokens: int = 0


class QuestionsResponse(BaseModel):
    model: str = "quadcal"
    usage: Usage = Usage()
    answers: dict[str, TypedAnswer]


class ModelCard(BaseModel):
    name: str = "quadcal"
    description: str = "Answers a question with the task of its name, or else with no labels."
    release_date: str = "2026-12-29"


class ModelCards(BaseModel):
    models: list[ModelCard] = [ModelCard()]
