"""Defines the database's tables. A change needs a migration, and REVISION set to that migration's number."""

from sqlalchemy import JSON, Column, Double, Integer, MetaData, String, Table, Text

REVISION = "4"

METADATA = MetaData()

JOBS = Table(
    "quadcal_jobs",
    METADATA,
    Column("id", String(32), primary_key=True),
    Column("task_id", String(64), nullable=False, index=True),
    Column("operation", String(16), nullable=False),
    Column("status", String(16), nullable=False, index=True),
    Column("stage", String(16), nullable=False),
    Column("done", Integer, nullable=False),
    Column("total", Integer, nullable=False),
    Column("attempts", Integer, nullable=False),
    # These say which process holds the job, and when another may take it over. Times are seconds since 1970.
    Column("owner", String(32)),
    Column("lease_until", Double, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("finished_at", Double),
    # These are the task's latest version when the job was queued, and the version that the job made.
    Column("after_version", Integer, nullable=False),
    Column("version", Integer),
    Column("result", JSON(none_as_null=True)),  # This says what an erasure did.
    Column("error_status", Integer),
    Column("error_code", String(64)),
    Column("error_detail", Text),
    Column("error_hint", Text),
    Column("error_params", JSON),
    # These are digests of the Idempotency-Key and of the request.
    Column("idempotency_key", String(64), unique=True),
    Column("fingerprint", String(64)),
    Column("request_id", String(128)),
)

TRAFFIC = Table(
    "quadcal_traffic",
    METADATA,
    Column("task_id", String(64), primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("hour", Integer, primary_key=True),  # Hours are counted from 1970.
    Column("label", Integer, primary_key=True),  # This is an index into the version's labels.
    # These are sums over the predictions of that label. `judged` counts those for which `atypical` is known.
    Column("predictions", Double, nullable=False),
    Column("confidence", Double, nullable=False),
    Column("judged", Double, nullable=False),
    Column("atypical", Double, nullable=False),
)
