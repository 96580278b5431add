"""Sending many images, where a bad one must not stop the others."""

import base64
import json
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from nightschool.connection import Connection, Progress, path_of
from nightschool.errors import Refused
from nightschool.images import Item

MEGABYTE = 1_000_000
MOST_IMAGE_MEGABYTES = 50  # a server's default; a larger file is not even read
BATCH_IMAGES = 32  # so that a request takes seconds: progress shows, and little is sent again after a failure
BATCH_BYTES = 24 * MEGABYTE  # closes a batch early; with one more image it stays far below the server's default limit
IN_FLIGHT = 2  # so that the server encodes one request while it stores another
Batch = list[tuple[Item, bytes]]
Outcomes = list[tuple[Item, dict[str, Any] | str]]  # the server's reply, or the reason for none


@dataclass
class Sent:
    done: list[tuple[Item, dict[str, Any]]] = field(default_factory=list)
    failed: list[dict[str, str]] = field(default_factory=list)


def send(
    connection: Connection,
    name: str,
    route: str,
    items: Sequence[Item],
    query: dict[str, Any],
    *,
    needs_label: bool = False,
    progress: Progress = lambda _: None,
    on_failure: Callable[[Item, str], None] = lambda item, reason: None,
) -> Sent:
    """Post to `samples` or `predict`. Replies keep the items' order."""
    sent = Sent()
    posted: deque[Future[Outcomes]] = deque()

    def fail(item: Item, reason: str) -> None:
        sent.failed.append({"file": item.name, "error": reason})
        on_failure(item, reason)

    def collect() -> None:
        for item, outcome in posted.popleft().result():
            if isinstance(outcome, str):
                fail(item, outcome)
            else:
                sent.done.append((item, outcome))
        progress((len(sent.done) + len(sent.failed)) / len(items))

    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        for batch in _batches(items, fail, needs_label=needs_label):
            if len(posted) == IN_FLIGHT:
                collect()
            posted.append(pool.submit(_post, connection, f"{path_of(name)}/{route}", batch, query))
        while posted:
            collect()
    return sent


def _batches(items: Sequence[Item], fail: Callable[[Item, str], None], *, needs_label: bool) -> Iterator[Batch]:
    most_megabytes = float(os.environ.get("NIGHTSCHOOL_MAX_IMAGE_MEGABYTES") or MOST_IMAGE_MEGABYTES)
    batch: Batch = []
    for item in items:
        if needs_label and item.label is None:
            fail(item, "It has no label. Put it in a label's folder, or name its label.")
            continue
        try:
            with item.open() as file:
                data = file.read(int(most_megabytes * MEGABYTE) + 1)
        except Exception as error:  # a zip's readers raise many types
            fail(item, f"It cannot be read ({getattr(error, 'strerror', None) or error}).")
            continue
        if len(data) > most_megabytes * MEGABYTE:
            fail(item, f"It is past the limit of {most_megabytes:g} MB. Scale it down.")
            continue
        batch.append((item, data))
        if len(batch) == BATCH_IMAGES or sum(len(data) for _, data in batch) >= BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


def _post(connection: Connection, path: str, batch: Batch, query: dict[str, Any]) -> Outcomes:
    """A request is all or nothing, so one that is refused for its images is halved until the bad ones stand alone."""
    is_teaching = path.endswith("/samples")
    images = [
        {"image": base64.b64encode(data).decode()} | ({"label": item.label} | item.fields if is_teaching else {})
        for item, data in batch
    ]
    try:
        reply = connection.call("POST", path, content=json.dumps({"images": images}), params=query)
    except Refused as refusal:
        conflicts = refusal.facts.get("conflicts")
        if not conflicts and (refusal.status not in (413, 415, 422) or "parameter" in refusal.facts):
            raise
        if len(batch) > 1:
            half = len(batch) // 2
            return _post(connection, path, batch[:half], query) + _post(connection, path, batch[half:], query)
        if conflicts:
            stored = f"the label {conflicts[0]['label']!r} in the split {conflicts[0]['split']}"
            return [(batch[0][0], f"The same image has {stored}. To change it, use --relabel.")]
        return [(batch[0][0], str(refusal).replace("images[0]", "It"))]
    replies = reply.pop("samples") if is_teaching else [reply | prediction for prediction in reply.pop("predictions")]
    return [(item, outcome) for (item, _), outcome in zip(batch, replies, strict=True)]
