import os
import secrets

import pytest
import sqlalchemy

from aoa.studies.storage.database import parse_url


@pytest.fixture
def postgres():
    """The URL of an empty database."""
    if not (server_url := os.environ.get("AOA_TUNE_TEST_POSTGRES")):
        pytest.skip("AOA_TUNE_TEST_POSTGRES is not set")
    url, name = parse_url(server_url), f"test_{secrets.token_hex(4)}"
    engine = sqlalchemy.create_engine(url.set(drivername="postgresql+psycopg"), isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.execute(sqlalchemy.text(f"CREATE DATABASE {name}"))
        yield url.set(database=name)
        connection.execute(sqlalchemy.text(f"DROP DATABASE {name} WITH (FORCE)"))
    engine.dispose()


@pytest.fixture
def dask_cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster
