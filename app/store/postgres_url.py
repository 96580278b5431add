"""From DATABASE_URL to libpq's connection options. libpq reads it; the rest is for URLs in SQLAlchemy's spelling."""

import os
import re
from contextlib import suppress
from urllib.parse import quote, unquote

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

# Each gives way to the URL, and to libpq's variable if it has one.
DEFAULTS = {
    "connect_timeout": "5",  # seconds for each host; the driver's own 130 would hold a request for minutes
    "keepalives_idle": "10",  # with the next, a database that vanishes is noticed in half a worker's timeout
    "tcp_user_timeout": "30000",  # milliseconds
    "target_session_attrs": "read-write",  # of several hosts, the one that takes writes
}
VARIABLES = {"connect_timeout": "PGCONNECT_TIMEOUT", "target_session_attrs": "PGTARGETSESSIONATTRS"}

SCHEME = re.compile(r"^postgres(ql)?(\+\w+)?://")
SQLALCHEMY_PARTS = re.compile(r"(?:([^:/@]*)(?::([^@]*))?@)?([^/?]*)(?:/([^?]*))?(?:\?(.*))?", re.DOTALL)
# libpq would take the start of a password with a slash for the port, and would drop the spaces around a password.
MISREAD_BY_LIBPQ = re.compile(r"^[^/@]*/[^?]*@| ")
# The end of a password with a bare @ would be read as the host or the database, which errors show.
SECOND_AT_SIGN = re.compile(r"[^@]*@([^/?]*@|[^?]*@[^?]*/)")
HOST_AND_PORT = re.compile(r"([^:]*):(\d*)")


def connection_options(url: str) -> dict[str, str]:
    """Raise a `ValueError` that repeats nothing of the URL, since libpq's own errors quote the password."""
    address = SCHEME.sub("", url.strip())
    if SECOND_AT_SIGN.match(address):
        raise ValueError("write the @ in a user's name or a password as %40")
    spellings = [_escaped(address)] if MISREAD_BY_LIBPQ.search(address) else [address, _escaped(address)]
    for spelling in spellings:
        with suppress(ProgrammingError, ValueError):
            unset = {name: value for name, value in DEFAULTS.items() if not os.environ.get(VARIABLES.get(name, ""))}
            return unset | _read(spelling)
    raise ValueError(
        "libpq cannot read it. Give postgresql://USER:PASSWORD@HOST/DATABASE, with the password percent-encoded "
        "and only options that libpq knows"
    )


def _read(address: str) -> dict[str, str]:
    options = {name: str(value) for name, value in conninfo_to_dict(f"postgresql://{address}").items() if value}
    options |= _hosts_in_query(address)
    if re.search(r"-c\+|\+-", options.get("options", "")):  # `urlencode` writes the spaces between them as plus signs
        options["options"] = options["options"].replace("+", " ")
    if not re.fullmatch(r"[\d,]*", options.get("port", "")):  # libpq checks it only when it connects, and quotes it
        raise ValueError
    return options


def _hosts_in_query(address: str) -> dict[str, str]:
    """Read `?host=a:5432&host=b:5433`, of which libpq would keep the last, and take its port for part of the name."""
    given = [unquote(host) for host in re.findall(r"[?&]host=([^&]+)", address)]
    pairs = [found.groups() if (found := HOST_AND_PORT.fullmatch(host)) else (host, "") for host in given]
    hosts, ports = [host for host, _ in pairs], [port for _, port in pairs]
    return {name: ",".join(values) for name, values in (("host", hosts), ("port", ports)) if any(values)}


def _escaped(address: str) -> str:
    """Percent-encode what SQLAlchemy takes bare and libpq does not, such as a space, a % or an = in a value."""

    def escape(text: str) -> str:
        return quote(unquote(text), safe="")

    parts = SQLALCHEMY_PARTS.fullmatch(address)
    assert parts
    user, password, hosts, database, query = parts.groups("")
    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    query = "&".join(f"{name}={escape(value)}" for name, _, value in pairs)
    return f"{escape(user)}:{escape(password)}@{hosts}/{escape(database)}?{query}"
