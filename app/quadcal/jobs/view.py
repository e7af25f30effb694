"""Defines a job as the API shows it."""

from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import BaseModel, Field

from quadcal.caller import Progress
from quadcal.errors import Conflict, NotFound, QuadCalError, error_of
from quadcal.jobs.queue import JobRow, is_open
from quadcal.schemas.responses import CalibratorInfo


class Failure(BaseModel):
    status: int = Field(description="The HTTP status that the request would have got if it had waited.")
    code: str
    detail: str


class Job(BaseModel):
    id: str
    task_id: str
    operation: Literal["fit", "refit", "distill"]
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: Progress = Field(description="`done` of `total` inputs have been scored, or trained on.")
    attempts: int
    created_at: datetime
    finished_at: datetime | None
    version: int | None
    result: CalibratorInfo | None = Field(default=None, description="Null in lists, and once it is deleted.")
    error: Failure | None

    @classmethod
    def of(cls, row: JobRow, unrecorded: QuadCalError | None = None) -> Self:
        status = row.status
        error = (
            Failure(status=row.error_status, code=row.error_code, detail=row.error_detail)
            if status == "failed"
            else None
        )
        if unrecorded and is_open(row):
            status, error = (
                "failed",
                Failure(status=unrecorded.status, code=unrecorded.code, detail=unrecorded.detail),
            )
        return cls(
            id=row.id,
            task_id=row.task_id,
            operation=row.operation,
            status=status,
            progress=Progress(row.stage, row.done, row.total),
            attempts=row.attempts,
            created_at=datetime.fromtimestamp(row.created_at, UTC),
            finished_at=row.finished_at and datetime.fromtimestamp(row.finished_at, UTC),
            version=row.version,
            error=error,
        )

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "running")

    def outcome(self) -> CalibratorInfo:
        """Return the version that an ended job made, or raise the reason that there is none."""
        if self.result:
            return self.result
        if self.error:
            raise error_of(self.error.status, self.error.code, self.error.detail)
        if self.version:
            raise NotFound(
                "unknown_version", f"The fit made version {self.version}, which has since been deleted."
            )
        raise Conflict("job_cancelled", "The fit was cancelled, or its task deleted, before it ended.")


class JobList(BaseModel):
    items: list[Job]
    next: str | None = Field(description="Pass it as `cursor` for the next page.")
