"""A day and a night on pictures that the command draws: washers, sound or with a small defect."""

import io
import math
import random
import secrets
import time
from functools import partial
from typing import Annotated

import typer

from nightschool.cli.night import follow_night, print_report
from nightschool.cli.terminal import (
    AsJson,
    connect,
    err,
    print_json,
    say,
    send_showing,
)
from nightschool.cli.testing import evaluation
from nightschool.connection import Connection, path_of
from nightschool.images import Item, require_pillow

LABELS = ("sound", "cracked", "chipped", "off-centre", "pitted")
TAUGHT_PER_LABEL, ASKED_PER_LABEL = 30, 40
INPUT_SIZE = 112  # half the usual side, and so a quarter of the work
TRAINING_SECONDS = 100  # so that the demo ends within minutes on a slow machine too
REFIT_SECONDS = 2  # within which the server fits its adapter to new samples


def washer(label: str, seed: int) -> io.BytesIO:
    from PIL import Image, ImageDraw, ImageFilter  # which the client can do without

    chance = random.Random(f"{label}{seed}")
    bench = tuple(chance.randrange(20, 110) for _ in range(3))
    metal = tuple(chance.randrange(160, 240) for _ in range(3))
    image = Image.new("RGB", (224, 224), bench)
    pen = ImageDraw.Draw(image)
    for _ in range(8):
        pen.line([chance.randrange(224) for _ in range(4)], tuple(chance.randrange(140) for _ in range(3)), 4)
    x, y, radius, angle = chance.uniform(97, 127), chance.uniform(97, 127), chance.uniform(65, 90), chance.uniform(0, 7)

    def at(share: float, turn: float = 0) -> tuple[float, float]:
        return x + share * radius * math.cos(angle + turn), y + share * radius * math.sin(angle + turn)

    pen.circle((x, y), radius, metal)
    pen.circle(at(0.17 if label == "off-centre" else 0), radius * chance.uniform(0.3, 0.45), bench)
    if label == "cracked":
        pen.line([at(1), at(0.85, 0.08), at(0.65, -0.05)], bench, 3)
    elif label == "chipped":
        pen.circle(at(1.02), 0.15 * radius, bench)
    elif label == "pitted":
        pen.circle(at(0.72), 4, bench)
    buffer = io.BytesIO()
    image.filter(ImageFilter.GaussianBlur(chance.uniform(0, 1.2))).save(buffer, "JPEG", quality=90)
    buffer.seek(0)
    return buffer


def _washers(seeds: range) -> list[Item]:
    return [Item(f"{label} {seed}", partial(washer, label, seed), label) for seed in seeds for label in LABELS]


def _accuracy(client: Connection, name: str) -> float:
    time.sleep(REFIT_SECONDS)
    unseen = _washers(range(TAUGHT_PER_LABEL, TAUGHT_PER_LABEL + ASKED_PER_LABEL))
    return evaluation(send_showing(client, name, "predict", unseen, {}, needs_label=True))["accuracy"]


def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave its classifier on the server.")] = False,
    as_json: AsJson = False,
) -> None:
    """Teach, predict and sleep on drawn pictures of faulty washers, and show what the night gains."""
    name, tell = f"demo-{secrets.token_hex(3)}", partial(say, console=err) if as_json else say
    with connect() as client:
        require_pillow("The demo")
        client.call("POST", "/classifiers", json={"name": name, "input_size": INPUT_SIZE})
        try:
            tell(f"Teaching {name} {TAUGHT_PER_LABEL} washers each of: {', '.join(LABELS)}.")
            send_showing(client, name, "samples", _washers(range(TAUGHT_PER_LABEL)), {}, needs_label=True)
            by_day = _accuracy(client, name)
            tell(f"By day it gets {by_day:.0%} of {ASKED_PER_LABEL * len(LABELS)} new washers right. Now it sleeps.")
            night = follow_night(client, name, {"time_budget_seconds": TRAINING_SECONDS}, may_join=False)
            after = _accuracy(client, name)
        finally:
            if not keep:
                client.call("DELETE", path_of(name))
    if as_json:
        print_json({"classifier": name, "by_day": by_day, "after_the_night": after, "night": night})
    else:
        print_report(night)
        say(f"After the night it gets {after:.0%} of them right, against {by_day:.0%} by day.")
