"""Reaching the database, and the errors that it gives."""

import sqlite3
import traceback
from contextlib import closing
from urllib.parse import quote

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from app.errors import BadInput, NightschoolError, StoreUnavailable
from app.settings import Settings
from app.store.database import Store
from app.store.postgres_url import DEFAULTS, connection_options


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("postgresql://", {}),
        ("postgres://a:1,b:2,[::1]/db", {"host": "a,b,::1", "port": "1,2,", "dbname": "db"}),
        ("postgresql://%2Frun%2Fpg/db", {"host": "/run/pg", "dbname": "db"}),
        ("postgresql://?host=/run/a@b&port=1", {"host": "/run/a@b", "port": "1"}),
        ("postgresql://?host=::1", {"host": "::1"}),
        ("postgresql://me:a+b@h", {"user": "me", "password": "a+b", "host": "h"}),
        ("postgresql://h/?password=a+b", {"password": "a+b", "host": "h"}),
        ("postgresql://h:1/db?user=me@work", {"user": "me@work", "host": "h", "port": "1", "dbname": "db"}),
        ("postgresql://?connect_timeout=9", {"connect_timeout": "9"}),
        # SQLAlchemy's spellings
        ("postgresql+psycopg://h/db?sslmode=", {"host": "h", "dbname": "db"}),
        ("postgresql:///db?host=a:5432&host=b:5433", {"host": "a,b", "port": "5432,5433", "dbname": "db"}),
        ("postgresql://?host=a:5432", {"host": "a", "port": "5432"}),
        ("postgresql://me:12/ 5%@h/db", {"user": "me", "password": "12/ 5%", "host": "h", "dbname": "db"}),
        ("postgresql://h?options=-csearch_path=x", {"host": "h", "options": "-csearch_path=x"}),
        ("postgresql://h?options=-c+search_path%3Dx", {"host": "h", "options": "-c search_path=x"}),
    ],
)
def test_a_url_is_read(url, options):
    assert connection_options(Settings(database_url=url).database_url.get_secret_value()) == DEFAULTS | options


@given(st.text("ab1:/?&=+#, %[]@é", min_size=1), st.booleans())
def test_a_password_arrives_whole_or_is_refused_and_never_spills(password, is_encoded):
    url = f"postgresql://me:{quote(password, safe='') if is_encoded else password}@host:1/db"
    try:
        options = connection_options(url)
    except ValueError:
        assert "@" in password and not is_encoded
    else:
        assert (options["user"], options["host"], options["port"], options["dbname"]) == ("me", "host", "1", "db")
        assert options["password"] == password or ("%" in password and not is_encoded)


@pytest.mark.parametrize("rest", ["@cret@h/db", "@cr/et@h/db", "@cr?et@h/db", "cret@[::1/db", "cret@h/db?typo=1"])
def test_a_refusal_does_not_repeat_the_url(rest):
    with pytest.raises(ValueError, match=r"percent-encoded|as %40") as raised:
        Settings(database_url=f"postgresql://me:hidden{rest}")
    assert "hidden" not in "".join(traceback.format_exception_only(raised.value))


def test_an_old_sqlite_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(NightschoolError, match=r"SQLite 3\.34\.1.*needs 3\.35"):
        Store(Settings(data_dir=tmp_path))
    assert not list(tmp_path.iterdir())


@pytest.mark.any_store
def test_waiting_too_long_for_the_lock_is_named(tmp_path, monkeypatch):
    settings = Settings(data_dir=tmp_path)
    with closing(Store(settings)) as holder, monkeypatch.context() as impatient:
        impatient.setattr("app.store.engines.WAIT_SECONDS", 0.2)
        with closing(Store(settings)) as waiter:
            impatient.undo()
            with holder.write():
                impatient.setattr("app.store.engines.WAIT_SECONDS", 0.2)
                with waiter.read() as connection:
                    waiter.database.require_writable(connection)  # which waits for no writer
                with pytest.raises(StoreUnavailable, match="lock for too long"), waiter.write():
                    pass


def test_each_value_that_postgresql_refuses_is_named(cluster, tmp_path):
    with closing(Store(Settings(data_dir=tmp_path))) as store:
        for kind, value, words in [
            ("text", "a\0", "NUL character"),
            ("jsonb", '"\\u0000"', "NUL character"),
            ("integer", 2**40, "integer out of range"),
            ("json", "NaN", "invalid input syntax for type json"),
        ]:
            with pytest.raises(BadInput, match=words), store.read() as connection:
                connection.execute(sa.text(f"SELECT CAST(:value AS {kind})"), {"value": value})
