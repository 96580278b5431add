"""Commands that measure a classifier on labelled images which it was not taught."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from nightschool.classifier import version_path
from nightschool.cli.day import print_confusions
from nightschool.cli.teaching import Depth, Encoding, LabelColumn, SeveralLabels, find_labelled, finish
from nightschool.cli.terminal import (
    INCOMPLETE,
    AsJson,
    Name,
    Version,
    connect,
    err,
    print_json,
    print_table,
    say,
    send_showing,
    span,
    wait_for_tests,
)
from nightschool.connection import path_of
from nightschool.errors import BadInput
from nightschool.importers.options import Options
from nightschool.rates import Rate
from nightschool.sending import Sent

VERDICTS = {"better": "is clearly better than", "worse": "is clearly worse than", "unclear": "is not clearly unlike"}


def evaluate(
    name: Name,
    paths: Annotated[
        list[Path] | None, typer.Argument(exists=True, help="As for `teach`. By default, the test samples.")
    ] = None,
    version: Version = None,
    label_from: Depth = None,
    label_column: LabelColumn = None,
    several: SeveralLabels = None,
    encoding: Encoding = "utf-8",
    as_json: AsJson = False,
) -> None:
    """Measure accuracy on labelled images that were not taught."""
    with connect() as client, ExitStack() as stack:
        if not paths:
            found = wait_for_tests(client, f"{version_path(client, name, version)}/evaluation")
            return print_json(found) if as_json else _print_stored(found)
        options = Options(encoding=encoding, label_from=label_from, label_column=label_column, several=several)
        items = find_labelled(paths, stack, options).items
        if tests := [item for item in items if item.fields.get("split") == "test"]:
            items = tests
            say(f"Testing on the {len(tests)} images of the split test.", err)
        query = {"top_k": 1, "record": False} | ({} if version is None else {"version": version})
        sent = send_showing(client, name, "predict", items, query, needs_label=True)
    result = evaluation(sent)
    if as_json:
        print_json(result)
    elif sent.done:
        print_table(["Label", "Images", "Accuracy", "Unknown"], (label.values() for label in result["labels"]))
        _print_summary(result, result["images"])
    return finish(sent)


def evaluation(sent: Sent) -> dict[str, Any]:
    """Accuracy is the first candidate's, whether or not the answer was unknown."""
    pairs = Counter((str(item.label), reply["candidates"][0]["label"]) for item, reply in sent.done)
    counts = Counter(label for label, _ in pairs.elements())
    unknown = Counter(item.label for item, reply in sent.done if reply["label"] is None)
    hits = [(item.label == reply["candidates"][0]["label"], reply["like_taught"]) for item, reply in sent.done]
    overall, unlike = _accuracy([hit for hit, _ in hits]), _accuracy([hit for hit, is_like in hits if not is_like])
    return {
        "images": len(sent.done),
        "accuracy": overall["accuracy"],
        "interval": overall["interval"],
        "unknown": unknown.total(),
        "like_taught": overall["count"] - unlike["count"],
        "without_like_taught": unlike,
        "labels": [
            {"label": label, "images": count, "accuracy": pairs[label, label] / count, "unknown": unknown[label]}
            for label, count in sorted(counts.items())
        ],
        "confusions": [{"label": a, "answered": b, "count": count} for (a, b), count in pairs.most_common() if a != b],
        "failed": sent.failed,
    }


def _accuracy(hits: list[bool]) -> dict[str, Any]:
    rate = Rate.of(hits, range(len(hits)))
    return {"count": len(hits), "accuracy": rate.share if hits else None, "interval": rate.interval()}


def _print_stored(found: dict[str, Any]) -> None:
    rows = ([label[key] for key in ("label", "count", "recall", "precision", "unknown")] for label in found["labels"])
    print_table(["Label", "Images", "Recall", "Precision", "Unknown"], rows)
    if found["count"]:
        _print_summary(found, found["count"])


def _print_summary(found: dict[str, Any], count: int) -> None:
    print_confusions(found["confusions"])
    say(f"Accuracy {found['accuracy']:.1%} on {count} images; {found['unknown']} came back unknown.")
    if not found["like_taught"]:
        return say(f"On more images like these, expect {span(found['interval'])}.")
    say(f"{found['like_taught']} of them are near-copies of taught samples, which says little about new images.")
    if (others := found["without_like_taught"])["count"]:
        return say(f"On the other {others['count']} it is {others['accuracy']:.1%} ({span(others['interval'])}).")
    return say("Test with images from another occasion.")


def compare(
    name: Name,
    number: Annotated[int, typer.Argument(min=0, help="A version, such as a candidate.")],
    other: Annotated[int | None, typer.Argument(min=0, help="By default, the active one.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare two versions on the test samples."""
    with connect() as client:
        other = client.call("GET", path_of(name))["version"] if other is None else other
        found = wait_for_tests(client, f"{version_path(client, name, number)}/comparison", other=other)
    if as_json:
        return print_json(found)
    rows = (
        (version, found[side]["accuracy"], span(found[side]["interval"]), len(found[alone]))
        for version, side, alone in ((number, "own", "only_right"), (other, "other", "only_other_right"))
    )
    print_table(["Version", "Accuracy", "Likely", "Right alone"], rows)
    return say(f"On {found['count']} test samples, version {number} {VERDICTS[found['verdict']]} version {other}.")


def _share(text: str) -> float:
    """A bare 1 could be 1% or all, so the sign is required."""
    if not text.endswith("%"):
        raise typer.BadParameter("Give it with a per cent sign, such as 1% or 95%.")
    return float(text.removesuffix("%")) / 100


def threshold(
    name: Name,
    most_wrong: Annotated[
        float | None, typer.Option(parser=_share, metavar="1%", help="The most of the answers given that may be wrong.")
    ] = None,
    catch: Annotated[
        float | None, typer.Option(parser=_share, metavar="95%", help="The least of --label's images to catch.")
    ] = None,
    label: Annotated[str | None, typer.Option(help="With --catch, such as crack.")] = None,
    version: Version = None,
    apply: Annotated[bool, typer.Option("--apply", help="Set the classifier's strictness to what is found.")] = False,
    as_json: AsJson = False,
) -> None:
    """Find the strictness that meets a goal on the test samples."""
    if (most_wrong is None) == (catch is None) or (catch is None) != (label is None):
        raise typer.BadParameter("Give either --most-wrong, or --catch with --label.")
    if apply and version is not None:
        raise typer.BadParameter("--apply is for the active version, so leave out --version.")
    goal = {"most_wrong": most_wrong} if catch is None else {"least_caught": catch, "label": label}
    with connect() as client:
        found = wait_for_tests(client, f"{version_path(client, name, version)}/threshold", **goal)
        if apply and found["strictness"] is not None:
            if overriding := found["overriding_labels"]:
                raise BadInput(f"Nothing was set, since the label {overriding[0]!r} has a strictness of its own.")
            client.call("PATCH", path_of(name), json={"strictness": found["strictness"]})
    print_json(found) if as_json else say(found["reason"])
    raise typer.Exit(INCOMPLETE if found["strictness"] is None else 0)
