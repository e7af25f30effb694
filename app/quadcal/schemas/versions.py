"""Defines the bodies that describe versions."""

from pydantic import BaseModel, Field

from quadcal.errors import Notice
from quadcal.summary import Summary
from quadcal.task.omitted import omitted_if


class OfVersion(BaseModel):
    task_id: str
    version: int


# In this order, the task and version come first in the JSON.
class CalibratorInfo(Summary, OfVersion):
    active: bool = Field(description="Whether this server uses this version when a request names none.")
    same_as: int | None = Field(description="The version that it repeats, as after a change of model.")
    draft: bool = omitted_if(False, "The next draft will replace this version.")
    parent: int | None = Field(description="The version that it was refitted or distilled from.")
    by: str | None = Field(description="The name of the key that made it.")
    note: str | None
    changes: list[str] = Field(description="How it differs from its parent, or from the version active then.")


class CalibratorList(BaseModel):
    items: list[CalibratorInfo]
    next: str | None = Field(description="Pass it as `cursor` for the next page.")
    warnings: list[Notice] = Field(description="The items on this page that could not be read.")
