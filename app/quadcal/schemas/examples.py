"""Defines the responses that list a task's labelled rows."""

from pydantic import BaseModel, Field


class Example(BaseModel):
    row: str = Field(description="The row's name in the report.")
    id: str | int | float | bool | None
    fields: dict[str, str]
    label: str | None


class ExampleList(BaseModel):
    items: list[Example]
    next: str | None
