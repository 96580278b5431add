"""Sending many images, where a bad one must not stop the others."""

import base64
import json
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from app.cli.client import Client, Refused, err, path_of, progress_bar, say
from app.cli.sources import Item
from app.settings import MEGABYTE

BATCH_IMAGES = 32
BATCH_BYTES = 24 * MEGABYTE
IN_FLIGHT = 2  # so that the server encodes one request while it stores another
Batch = list[tuple[Item, bytes]]
Outcomes = list[tuple[Item, dict[str, Any] | str]]  # the server's reply, or the reason for none


@dataclass
class Sent:
    done: list[tuple[Item, dict[str, Any]]] = field(default_factory=list)
    failed: list[dict[str, str]] = field(default_factory=list)

    def fail(self, item: Item, reason: str) -> None:
        self.failed.append({"file": item.name, "error": reason})
        say(f"{item.name}: {reason}", err)


def send(
    client: Client, name: str, route: str, items: Sequence[Item], query: dict[str, Any], *, needs_label: bool
) -> Sent:
    """Post to `samples` or `predict`. Replies keep the items' order."""
    sent = Sent()
    posted: deque[Future[Outcomes]] = deque()
    with progress_bar() as bar, ThreadPoolExecutor(IN_FLIGHT) as pool:
        task = bar.add_task("Teaching" if route == "samples" else "Predicting", total=len(items))

        def collect() -> None:
            for item, outcome in posted.popleft().result():
                if isinstance(outcome, str):
                    sent.fail(item, outcome)
                else:
                    sent.done.append((item, outcome))
            bar.update(task, completed=len(sent.done) + len(sent.failed))

        for batch in _batches(items, client.settings.max_image_megabytes, sent, needs_label=needs_label):
            if len(posted) == IN_FLIGHT:
                collect()
            posted.append(pool.submit(_post, client, f"{path_of(name)}/{route}", batch, query))
        while posted:
            collect()
    return sent


def _batches(items: Sequence[Item], most_megabytes: float, sent: Sent, *, needs_label: bool) -> Iterator[Batch]:
    batch: Batch = []
    for item in items:
        if needs_label and item.label is None:
            sent.fail(item, "It has no label. Put it in a label's folder, or name its label.")
            continue
        try:
            with item.open() as file:
                data = file.read(int(most_megabytes * MEGABYTE) + 1)
        except Exception as error:  # a zip's readers raise many types
            sent.fail(item, f"It cannot be read ({getattr(error, 'strerror', None) or error}).")
            continue
        if len(data) > most_megabytes * MEGABYTE:
            sent.fail(item, f"It is past the limit of {most_megabytes:g} MB. Scale it down.")
            continue
        batch.append((item, data))
        if len(batch) == BATCH_IMAGES or sum(len(data) for _, data in batch) >= BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


def _post(client: Client, path: str, batch: Batch, query: dict[str, Any]) -> Outcomes:
    """A request is all or nothing, so one that is refused for its images is halved until the bad ones stand alone."""
    is_teaching = path.endswith("/samples")
    images = [
        {"image": base64.b64encode(data).decode()} | ({"label": item.label} | item.fields if is_teaching else {})
        for item, data in batch
    ]
    try:
        reply = client.call("POST", path, content=json.dumps({"images": images}), params=query)
    except Refused as refusal:
        conflicts = refusal.facts.get("conflicts")
        if not conflicts and (refusal.code not in (413, 415, 422) or "parameter" in refusal.facts):
            raise
        if len(batch) > 1:
            half = len(batch) // 2
            return _post(client, path, batch[:half], query) + _post(client, path, batch[half:], query)
        if conflicts:
            stored = f"the label {conflicts[0]['label']!r} in the split {conflicts[0]['split']}"
            return [(batch[0][0], f"The same image has {stored}. To change it, add --relabel.")]
        return [(batch[0][0], str(refusal).replace("images[0]", "It"))]
    replies = reply.pop("samples") if is_teaching else [reply | prediction for prediction in reply.pop("predictions")]
    return [(item, own) for (item, _), own in zip(batch, replies, strict=True)]
