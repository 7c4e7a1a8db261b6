import time
from contextlib import closing

import optuna
import pytest
import sqlalchemy as sql

from aoa.studies.errors import is_storage_error
from aoa.studies.storage.postgres import connect_postgres

OTHER_SESSIONS = (
    "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() AND usename IS NOT NULL"
)


def execute_query(url, query):
    engine = sql.create_engine(url.set(drivername="postgresql+psycopg"), poolclass=sql.NullPool)
    with engine.begin() as connection:
        result = connection.execute(sql.text(query))
        return result.scalar() if result.returns_rows else None


def test_trials_artifacts_and_locks_share_one_session(postgres):
    with closing(connect_postgres(postgres, "one")) as connection:
        connection.open_study("one").add_trial(optuna.trial.create_trial(value=1.0))
        connection.artifacts.write("a", b"content")
        assert connection.artifacts.read("a") == b"content"
        assert connection.locks.try_acquire("trial-1")
        assert execute_query(postgres, f"SELECT count(*) {OTHER_SESSIONS}") == 1


def test_lock_survives_idle_session_timeout(postgres):
    execute_query(postgres, f"ALTER DATABASE {postgres.database} SET idle_session_timeout = '500ms'")
    with closing(connect_postgres(postgres, "one")) as owner:
        assert owner.locks.try_acquire("trial-1")
        time.sleep(1)
        with closing(connect_postgres(postgres, "one")) as other:
            assert other.locks.is_locked("trial-1")
        assert owner.open_study("one").trials == []


def test_process_that_lost_its_locks_cannot_write(postgres):
    with closing(connect_postgres(postgres, "one")) as connection:
        study = connection.open_study("one")
        execute_query(postgres, f"SELECT pg_terminate_backend(pid, 5000) {OTHER_SESSIONS}")
        for write in 2 * [
            study.ask,
            lambda: connection.locks.try_acquire("trial-1"),
            lambda: connection.artifacts.write("a", b"content"),
        ]:
            with pytest.raises((sql.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError)) as error:
                write()
            assert is_storage_error(error.value)
