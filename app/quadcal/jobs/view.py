"""Defines a job as the API shows it."""

from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import BaseModel, Field

from quadcal.caller import Progress
from quadcal.errors import Conflict, NotFound, QuadCalError, error_of
from quadcal.failures import Failure
from quadcal.jobs.queue import JobRow, is_open
from quadcal.schemas.responses import Erasure
from quadcal.schemas.versions import CalibratorInfo


class Job(BaseModel):
    id: str
    task_id: str
    operation: Literal["fit", "refit", "distill", "erase"]
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: Progress = Field(description="`done` of `total` inputs have been scored, or trained on.")
    attempts: int
    created_at: datetime
    finished_at: datetime | None
    version: int | None
    result: CalibratorInfo | Erasure | None = Field(
        default=None, description="A version is null in lists, and once it is deleted."
    )
    error: Failure | None

    @classmethod
    def of(cls, row: JobRow, unrecorded: QuadCalError | None = None) -> Self:
        status, error = row.status, None
        if status == "failed":
            error = Failure(
                status=row.error_status,
                code=row.error_code,
                detail=row.error_detail,
                hint=row.error_hint or "",
                params=row.error_params or {},
            )
        if unrecorded and is_open(row):
            status, error = "failed", Failure.of(unrecorded)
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
            result=row.result and Erasure(**row.result),
            error=error,
        )

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "running")

    def outcome(self) -> CalibratorInfo | Erasure:
        """Return the result of a job that has ended, or raise the reason that there is none."""
        if self.result:
            return self.result
        if self.error:
            raise error_of(**vars(self.error))
        if self.version:
            raise NotFound(
                "unknown_version", f"The fit made version {self.version}, which has since been deleted."
            )
        raise Conflict("job_cancelled", "The job was cancelled, or its task deleted, before it ended.")


class JobList(BaseModel):
    items: list[Job]
    next: str | None = Field(description="Pass it as `cursor` for the next page.")
