"""Which addresses a webhook may have."""

import re
import socket
from ipaddress import IPv6Address, ip_address

import httpx

from app.errors import BadInput

HOST = re.compile(rb"[\w.:-]+")
# Clouds hand out their machines' credentials at link-local addresses, and at these.
CREDENTIAL_SERVICES = frozenset(map(ip_address, ("fd00:ec2::254", "fd20:ce::254", "100.100.100.200")))


def parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and HOST.fullmatch(url.raw_host) and 0 < (url.port or 1) < 2**16:
            return url
    except httpx.InvalidURL, UnicodeError:
        pass
    raise BadInput("`url` must be a whole address that starts with http:// or https://.")


def require_allowed(address: str) -> None:
    parsed = ip_address(address.partition("%")[0])
    if isinstance(parsed, IPv6Address):
        parsed = parsed.ipv4_mapped or parsed
    if parsed.is_link_local or parsed.is_multicast or parsed.is_unspecified or parsed in CREDENTIAL_SERVICES:
        raise BadInput(f"The webhook leads to {parsed}, a link-local or reserved address. Give another.")


def resolve(url: httpx.URL) -> list[str]:
    """Return the host's addresses, if all are allowed. Connect to these, since asking again could give others."""
    found = [str(entry[4][0]) for entry in socket.getaddrinfo(url.raw_host, None, type=socket.SOCK_STREAM)]
    for address in found:
        require_allowed(address)
    return found
