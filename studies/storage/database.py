"""Database URLs: parsing, password redaction and connecting."""

import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote, quote_plus

import optuna
import sqlalchemy as sql

from aoa.studies.storage.base import StudyConnection
from aoa.studies.storage.filesystem import FileLockManager, connect_directory
from aoa.studies.storage.postgres import connect_postgres
from aoa.trainers.errors import InputError


def parse_url(text: str) -> sql.URL:
    """Parse the `--storage` value `text`. Error messages omit it, since it may contain a password."""
    try:
        url = sql.make_url(text.replace("postgres://", "postgresql://", 1))
    except (sql.exc.ArgumentError, ValueError):
        raise InputError("The storage must be a URL: postgresql://USER@HOST/DATABASE or sqlite:///FILE.") from None
    if "@" in f"{url.host}{url.database}" and url.password:
        raise InputError("The storage's password must be percent-encoded (@ as %40), or given in PGPASSWORD.")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(database=str(Path(str(url.database)).resolve()))
    if url.get_backend_name() != "postgresql":
        raise InputError(
            "The storage must be PostgreSQL or an SQLite file. Without --storage the run directory is used."
        )
    return url


def format_url_without_password(url: sql.URL) -> str:
    """Return `url` as text without its password, including one in the query."""
    query = {key: value for key, value in url.query.items() if "password" not in key}
    return sql.URL.create(
        url.drivername, url.username, None, url.host, url.port, url.database, query
    ).render_as_string()


def redact_password(text: str, url: sql.URL) -> str:
    """Return `text` with the password of `url`, plain or percent-encoded, replaced by asterisks."""
    secrets = [url.password, *(str(value) for key, value in url.query.items() if "password" in key)]
    for secret in filter(None, secrets):
        for encoded_secret in (secret, quote(secret, safe=""), quote_plus(secret)):
            text = text.replace(encoded_secret, "***")
    return text


def connect_database(url: sql.URL, study_name: str) -> StudyConnection:
    """Connect to the study `study_name` in the PostgreSQL or SQLite database at `url`."""
    if url.get_backend_name() == "postgresql":
        return connect_postgres(url, study_name)
    # Next to the database file, so that all run directories that use it share its locks.
    directory = Path(f"{url.database}.files")
    with FileLockManager(directory).hold("schema"):
        _check_sqlite_file(str(url.database))
        storage = optuna.storages.RDBStorage(url.render_as_string(), engine_kwargs={"connect_args": {"timeout": 60}})
    return connect_directory(directory / study_name, storage)


def _check_sqlite_file(path: str) -> None:
    try:
        with closing(sqlite3.connect(path, timeout=60)) as connection:
            result = connection.execute("PRAGMA quick_check(1)").fetchone()[0]
    except sqlite3.OperationalError:  # not damage: SQLAlchemy reports it next
        return
    except sqlite3.DatabaseError as error:
        result = str(error)
    if result != "ok":
        raise InputError(
            f"{path} is damaged: {' '.join(result.split())}. Restore it from a backup. "
            "The run directory still has its model and a snapshot of the trials."
        )
