"""One attempt at a delivery, as the Standard Webhooks specification describes it."""

import asyncio
import base64
import hmac
import secrets
import time
from typing import NamedTuple

import httpx

from app.errors import BadInput
from app.webhooks.addresses import parse_url, resolve

SECRET_PREFIX = "whsec_"
TIMEOUT_SECONDS = 15  # for the whole attempt; the specification recommends 15 to 30
CONNECT_SECONDS = 5  # for each of the host's addresses


class Result(NamedTuple):
    has_arrived: bool
    outcome: str


def new_secret() -> str:
    return SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def signature(secret: str, message_id: str, timestamp: int, body: bytes) -> str:
    key = base64.b64decode(secret.removeprefix(SECRET_PREFIX))
    return "v1," + base64.b64encode(hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")).decode()


def send(url: str, secret: str, message_id: str, body: bytes) -> Result:
    timestamp, target = int(time.time()), parse_url(url)
    headers = {
        "host": target.netloc.decode(),
        "content-type": "application/json",
        "user-agent": "Nightschool",
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": signature(secret, message_id, timestamp, body),
    }
    try:
        status = asyncio.run(asyncio.wait_for(_post(target, resolve(target), headers, body), TIMEOUT_SECONDS))
    except TimeoutError:
        return Result(False, f"It did not answer within {TIMEOUT_SECONDS} seconds.")
    except BadInput as error:
        return Result(False, str(error))
    except (httpx.HTTPError, OSError) as error:
        return Result(False, f"It could not be reached ({str(error) or type(error).__name__}).")
    note = " Redirects are not followed." if httpx.codes.is_redirect(status) else ""
    return Result(httpx.codes.is_success(status), f"It answered {status}.{note}")


async def _post(url: httpx.URL, addresses: list[str], headers: dict[str, str], body: bytes) -> int:
    """The reply's body is never read. A proxy would resolve the name again, so none is used."""
    timeout = httpx.Timeout(None, connect=CONNECT_SECONDS)
    async with httpx.AsyncClient(transport=httpx.AsyncHTTPTransport(), timeout=timeout, trust_env=False) as client:
        named = {"sni_hostname": url.raw_host.decode()}  # the certificate is checked against this too
        try:
            pinned = url.copy_with(host=addresses[0])
            async with client.stream("POST", pinned, headers=headers, content=body, extensions=named) as response:
                return response.status_code
        except httpx.ConnectError, httpx.ConnectTimeout:
            if len(addresses) == 1:
                raise
    return await _post(url, addresses[1:], headers, body)
