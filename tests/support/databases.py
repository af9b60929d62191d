"""The `storage` fixture: SQLite, and for the folders in `ON_BOTH` also PostgreSQL."""

import os
import uuid

import pytest
from services import Postgres, Temporal

from support import needs

ON_BOTH = {
    "tables",
    "agents",
    "audit",
    "config",
    "gate",
    "journal",
    "policy",
    "knowledge",
    "runtime",
}

on_sqlite = pytest.mark.parametrize("storage", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("storage", ["postgresql"], indirect=True)


def pytest_generate_tests(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    is_chosen = any(mark.args[0] == "storage" for mark in marks)
    is_wanted = metafunc.definition.path.parent.name in ON_BOTH and wants_services()
    if "storage" in metafunc.fixturenames and is_wanted and not is_chosen:
        metafunc.parametrize("storage", ["sqlite", "postgresql"], indirect=True)


def wants_services():
    return os.environ.get("CI") or os.environ.get("MAPAE_SERVICES")


def needs_services(*services):
    needs(wants_services(), "starts PostgreSQL or Temporal; set MAPAE_SERVICES=1")
    for service in services:
        needs(service.programs(), f"{service.__name__} is not installed; see .ci/setup")


@pytest.fixture(scope="session")
def postgres():
    needs_services(Postgres)
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def temporal():
    needs_services(Temporal)
    with Temporal() as server:
        yield server


@pytest.fixture
def empty_postgres(postgres):
    """The URL of an empty PostgreSQL schema for this test alone."""
    import psycopg

    schema = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    yield f"{postgres.url}?options=-csearch_path%3D{schema}"
    # Left to the end, the files of all tests take minutes to delete.
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def storage(request, tmp_path):
    files = {"folder": f"{tmp_path}/data", "key": f"{tmp_path}/data/master.key"}
    if getattr(request, "param", "sqlite") == "postgresql":
        return files | {"url": request.getfixturevalue("empty_postgres")}
    return {"url": f"sqlite:///{tmp_path}/data/mapae.db", "key": files["key"]}
