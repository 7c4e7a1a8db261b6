"""Trials, artifacts and locks in PostgreSQL, so that hosts need no shared file system."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack, suppress

import optuna
import sqlalchemy as sql

from aoa.studies.storage.base import ArtifactStore, LockManager, StudyConnection
from aoa.trainers.errors import InputError

_CHUNK_BYTES = 2**24
_SESSION_SETTINGS = {
    # A crashed host does not close its connection; with keepalives the server detects that within a minute.
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
    # The session is idle during a long training step, and ending it would release its locks.
    "idle_session_timeout": "0",
}
_ARTIFACTS = sql.Table(
    "aoa_tune_files_v1",
    sql.MetaData(),
    sql.Column("study", sql.Text, primary_key=True),
    sql.Column("name", sql.Text, primary_key=True),
    sql.Column("part", sql.Integer, primary_key=True),
    sql.Column("content", sql.LargeBinary, nullable=False),
)


class PostgresArtifactStore(ArtifactStore):
    """Artifacts of the study `study_name` as table rows, accessed through `engine`."""

    def __init__(self, engine: sql.Engine, study_name: str) -> None:
        self._engine, self._study_name = engine, study_name

    def _match_name(self, name: str) -> sql.ColumnElement[bool]:
        return sql.and_(_ARTIFACTS.c.study == self._study_name, _ARTIFACTS.c.name == name)

    def write(self, name: str, content: bytes) -> None:
        with self._engine.begin() as transaction:
            transaction.execute(_ARTIFACTS.delete().where(self._match_name(name)))
            for start in range(0, len(content), _CHUNK_BYTES):
                chunk = {"part": start // _CHUNK_BYTES, "content": content[start : start + _CHUNK_BYTES]}
                transaction.execute(_ARTIFACTS.insert().values(study=self._study_name, name=name, **chunk))

    def _read_unverified(self, name: str) -> bytes | None:
        query = sql.select(_ARTIFACTS.c.content).where(self._match_name(name)).order_by(_ARTIFACTS.c.part)
        with self._engine.connect() as connection:
            return b"".join(connection.scalars(query)) or None

    def _format_name(self, name: str) -> str:
        return f"The database's checkpoint {name}"

    def delete(self, name: str) -> None:
        with self._engine.begin() as transaction:
            transaction.execute(_ARTIFACTS.delete().where(self._match_name(name)))

    def list_names(self) -> list[str]:
        query = sql.select(_ARTIFACTS.c.name).where(_ARTIFACTS.c.study == self._study_name).distinct()
        with self._engine.connect() as connection:
            return list(connection.scalars(query))


class PostgresLockManager(LockManager):
    """Advisory locks of the study `study_name`. The server releases them when the one session of `engine` ends."""

    def __init__(self, engine: sql.Engine, study_name: str) -> None:
        self._engine, self._study_name = engine, study_name

    def _call_lock_function(self, function: Callable[..., sql.ColumnElement], name: str) -> bool:
        with self._engine.begin() as connection:
            return bool(connection.scalar(sql.select(function(_hash_lock_name(f"{self._study_name}/{name}")))))

    def try_acquire(self, name: str) -> bool:
        return self._call_lock_function(sql.func.pg_try_advisory_lock, name)

    def release(self, name: str) -> None:
        self._call_lock_function(sql.func.pg_advisory_unlock, name)

    def close(self) -> None:
        # A lost session has released them already.
        with suppress(sql.exc.SQLAlchemyError), self._engine.begin() as connection:
            connection.execute(sql.select(sql.func.pg_advisory_unlock_all()))


def connect_postgres(url: sql.URL, study_name: str) -> StudyConnection:
    """Connect to the study `study_name` in the PostgreSQL database at `url`.

    Trials, artifacts and locks share one session, which is never reopened: a process that has lost its locks can no
    longer write.
    """
    if url.drivername == "postgresql":
        url = url.set(drivername="postgresql+psycopg")
    try:
        setup_engine = sql.create_engine(url, poolclass=sql.StaticPool, connect_args={"connect_timeout": 20})
    except ImportError:
        raise InputError('PostgreSQL needs a driver. In the checkout, run: pip install -e ".[cluster]"') from None
    with ExitStack() as cleanup:
        cleanup.callback(setup_engine.dispose)
        with setup_engine.begin() as connection:
            # Selecting from pg_settings skips a setting that this server version lacks.
            query = sql.text("SELECT set_config(name, :value, false) FROM pg_settings WHERE name = :name")
            for name, value in _SESSION_SETTINGS.items():
                connection.execute(query, {"name": name, "value": value})
            connection.execute(sql.select(sql.func.pg_advisory_lock(_hash_lock_name("schema"))))
            _ARTIFACTS.create(connection, checkfirst=True)
            session = connection.connection.dbapi_connection
        storage = optuna.storages.RDBStorage(
            url.render_as_string(), engine_kwargs={"poolclass": sql.StaticPool, "creator": lambda: session}
        )
        with setup_engine.begin() as connection:
            connection.execute(sql.select(sql.func.pg_advisory_unlock(_hash_lock_name("schema"))))
        return StudyConnection(
            optuna.storages.get_storage(storage),
            PostgresArtifactStore(storage.engine, study_name),
            PostgresLockManager(storage.engine, study_name),
            cleanup.pop_all().close,
        )


def _hash_lock_name(name: str) -> sql.ColumnElement[int]:
    return sql.literal(int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True), sql.BigInteger)
