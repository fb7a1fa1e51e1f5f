"""A transaction in which a test can use SQLAlchemy."""

from contextlib import contextmanager


@contextmanager
def write(database):
    with database.statements("write") as sql:
        yield sql.connection
