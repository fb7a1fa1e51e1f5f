"""Real database servers, each started once by the first test that needs it."""

import os

import pytest

from tests.support.servers import MariaDB, MissingServerError, Postgres, Redis


def _running(server):
    try:
        with server:
            yield server
    except MissingServerError as error:
        if os.environ.get("LANGMEM_TEST_REQUIRE_SERVERS") == "1":
            pytest.fail(str(error))
        pytest.skip(str(error))


def _fresh(server):
    url = server.fresh_url()
    yield url
    server.release(url)


@pytest.fixture(scope="session")
def postgres_server():
    yield from _running(Postgres())


@pytest.fixture(scope="session")
def mysql_server():
    yield from _running(MariaDB())


@pytest.fixture(scope="session")
def redis_server():
    yield from _running(Redis())


@pytest.fixture
def postgres_url(postgres_server):
    yield from _fresh(postgres_server)


@pytest.fixture
def mysql_url(mysql_server):
    yield from _fresh(mysql_server)


@pytest.fixture
def redis_url(redis_server):
    yield from _fresh(redis_server)


@pytest.fixture(params=["folder", "postgres", "mysql"])
def database(request, tmp_path):
    """An empty database of each kind, as the string that a user would pass."""
    if request.param == "folder":
        return str(tmp_path / "memory")
    return request.getfixturevalue(f"{request.param}_url")
