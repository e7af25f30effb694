"""Connects to SQLite or PostgreSQL when first needed, so that predictions never wait for the database."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    Column,
    Connection,
    MetaData,
    String,
    Table,
    create_engine,
    event,
    inspect,
    make_url,
    text,
)
from sqlalchemy.exc import ArgumentError, IntegrityError, SQLAlchemyError

from quadcal.database.schema import METADATA, REVISION
from quadcal.errors import InvalidInput, Unavailable
from quadcal.settings import StoreSettings
from quadcal.store.base import JOBS

_TIMEOUT_S = 30
_POSTGRES_TIMEOUTS = {"connect_timeout": 5, "tcp_user_timeout": 15_000, "keepalives_idle": 10}
# PostgreSQL allows 100 connections by default, which this leaves enough for 20 replicas during a rollout.
_POSTGRES_POOL = {"pool_size": 3, "max_overflow": 0}
_VERSION = Table("quadcal_schema", MetaData(), Column("version_num", String(32), primary_key=True))
# Any number will do that other programs on the database are unlikely to lock.
_MIGRATION_LOCK = 0x71756164


class Database:
    """Hands out connections, and creates or migrates the tables on first use."""

    def __init__(self, location: str | Path) -> None:
        """Create the engine without connecting. `location` is a URL, or the path of an SQLite file."""
        url = _url(location)
        self._file = Path(url.database) if url.get_backend_name() == "sqlite" and url.database else None
        timeouts = {"timeout": _TIMEOUT_S} if self._file else _POSTGRES_TIMEOUTS
        pool = {} if self._file else _POSTGRES_POOL
        try:
            self._engine = create_engine(
                url, connect_args=timeouts, pool_pre_ping=True, hide_parameters=True, **pool
            )
        except ImportError:
            detail = "--database-url needs the PostgreSQL driver."
            hint = "Install QuadCal with its extra: .[postgres]."
            raise InvalidInput("invalid_settings", detail, hint=hint) from None
        if self._file:
            event.listen(self._engine, "connect", _prepare_sqlite)
        self._migrated = False
        self._inode: int | None = None

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._failures():
            self._migrate()
            with self._engine.connect() as connection:
                yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Open a transaction. In SQLite it locks out every other writer from its start."""
        with self._failures():
            self._migrate()
            with self._transaction() as connection:
                yield connection

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with self._engine.begin() as connection:
            if self._file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except IntegrityError:
            raise
        except (SQLAlchemyError, OSError) as error:
            self._migrated = False  # The tables may be gone.
            cause = getattr(error, "orig", None) or getattr(error, "strerror", None) or type(error).__name__
            detail = f"The database failed: {str(cause).splitlines()[0]}. Nothing stored is lost."
            hint = f"If {self._file.name} is damaged, remove it: a new one is made." if self._file else ""
            raise Unavailable("database_failed", detail, hint=hint) from error

    def _migrate(self) -> None:
        """Create or upgrade the tables, on first use and whenever the database may have been replaced."""
        if self._file and self._inode != (inode := self._file.stat().st_ino if self._file.exists() else None):
            # The pooled connections still have the old file open.
            self._engine.dispose()
            self._inode, self._migrated = inode, False
        if self._migrated:
            return
        if self._file:
            self._file.parent.mkdir(parents=True, exist_ok=True)
        # Looking first lets a read-only database be read.
        with self._engine.connect() as connection:
            self._migrated = _revision(connection) >= int(REVISION)
        if self._migrated:
            return
        with self._transaction() as connection:
            if not self._file:
                connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
            if not (revision := _revision(connection)):
                # This creates the same tables as the migrations do, without loading Alembic into memory.
                METADATA.create_all(connection)
                _VERSION.create(connection)
                connection.execute(_VERSION.insert().values(version_num=REVISION))
            # Migrations only add, so a replica may meet a newer schema during an upgrade, and carry on.
            elif revision < int(REVISION):
                upgrade(connection)
        self._migrated = True


def _revision(connection: Connection) -> int:
    """Return the revision of the tables, or 0 if there are none."""
    exists = inspect(connection).has_table(_VERSION.name)
    return int(connection.execute(_VERSION.select()).scalar_one()) if exists else 0


def open_database(settings: StoreSettings) -> Database:
    if settings.store.startswith("s3://") and not settings.database_url:
        detail = "--database-url must be given with an S3 store: replicas cannot share the default, SQLite."
        raise InvalidInput("invalid_settings", detail, hint="Use postgresql://….")
    return Database(settings.database_url or Path(settings.store, JOBS, "jobs.sqlite").expanduser())


def upgrade(connection: Connection, revision: str = "head") -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "quadcal.database:migrations")
    command.upgrade(config, revision)


def _url(location: str | Path) -> URL:
    if isinstance(location, Path):
        return URL.create("sqlite", database=str(location))
    with suppress(ArgumentError, ValueError):
        url = make_url(location)
        if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
            return url.set(drivername="postgresql+psycopg")
        if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
            return url
    # The value is not quoted, as it may hold a password.
    raise InvalidInput("invalid_settings", "--database-url must be postgresql://… or sqlite:///path.")


def _prepare_sqlite(connection: Any, _: Any) -> None:
    connection.isolation_level = None  # Transactions are begun explicitly.
    # A failed job's message may quote a text. With the default journal, this leaves no copy of it behind.
    connection.execute("PRAGMA secure_delete = ON")
