"""Commands for the day: teach, predict, evaluate, and look."""

import codecs
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from app.cli.client import (
    INCOMPLETE,
    AsJson,
    Client,
    Name,
    Version,
    connect,
    path_of,
    print_json,
    print_table,
    say,
    span,
)
from app.cli.export import require_empty
from app.cli.sending import Sent, send
from app.cli.sources import LabelFrom, find_items
from app.errors import BadInput
from app.operations.text import normal_label

MOST_SHOWN = 10


def _codec(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError as error:
        raise typer.BadParameter(str(error)) from error


Paths = Annotated[list[Path], typer.Argument(exists=True, help="Images, folders, zips, or CSVs of path and label.")]
Encoding = Annotated[str, typer.Option(callback=_codec, help="Of a CSV, or of the names in a zip.")]
Depth = Annotated[LabelFrom | None, typer.Option(help="Which of nested folders names the label.")]


class Split(StrEnum):
    TRAIN = "train"
    TEST = "test"


def finish(sent: Sent) -> None:
    if sent.failed:
        raise typer.Exit(INCOMPLETE)


def teach(
    name: Name,
    paths: Paths,
    label: Annotated[str | None, typer.Option(help="One label for every image.")] = None,
    unlabelled: Annotated[bool, typer.Option("--unlabelled", help="Put images without a label up for review.")] = False,
    relabel: Annotated[bool, typer.Option("--relabel", help="Change the label of images taught before.")] = False,
    split: Annotated[Split | None, typer.Option(help="With test, they are only ever asked, never learnt.")] = None,
    label_from: Depth = None,
    encoding: Encoding = "utf-8",
    as_json: AsJson = False,
) -> None:
    """Teach images. Bad files are reported and passed over; run it again to resume."""
    with connect() as client, ExitStack() as stack:
        items = find_items(paths, stack, encoding=encoding, with_labels=label is None, label_from=label_from)
        if label is not None:
            items = [replace(item, label=label) for item in items]
        elif not unlabelled and not any(item.label for item in items):
            raise BadInput("No image has a label. Give --label, a folder of label folders, or --unlabelled.")
        if split is not None:
            items = [replace(item, fields=item.fields | {"split": split}) for item in items]
        query = {"on_conflict": "relabel"} if relabel else {}
        sent = send(client, name, "samples", items, query, needs_label=not unlabelled)
    known = sum(reply["duplicate"] for _, reply in sent.done)
    labels = Counter(reply["label"] for _, reply in sent.done if reply["label"] is not None)
    new = len(sent.done) - known
    if as_json:
        print_json({"taught": new, "known": known, "labels": labels, "failed": sent.failed})
    else:
        say(f"Taught {new} images in {len(labels)} labels; {known} known, {len(sent.failed)} failed.")
        if tests := sum(reply["split"] == "test" for _, reply in sent.done):
            say(f"{tests} are test samples, which it never learns from.")
    finish(sent)


def predict(
    name: Name,
    paths: Paths,
    among: Annotated[list[str] | None, typer.Option("--label", help="Choose among these only; repeat it.")] = None,
    top_k: Annotated[int, typer.Option(min=1, help="Candidates in the JSON.")] = 5,
    capture: Annotated[bool, typer.Option("--capture", help="Keep the images for review.")] = False,
    explain: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", file_okay=False, help="Write each image with its heat map into this new folder."
        ),
    ] = None,
    version: Version = None,
    encoding: Encoding = "utf-8",
    as_json: AsJson = False,
) -> None:
    """Print each image's label."""
    with connect() as client, ExitStack() as stack:
        if explain:
            require_empty(explain)
        items = find_items(paths, stack, encoding=encoding, with_labels=False)
        query = {"top_k": top_k, "labels": among or [], "capture": capture, "explain": bool(explain)}
        query |= {} if version is None else {"version": version}
        sent = send(client, name, "predict", items, query, needs_label=False)
        if explain:
            from app.cli.heat import write_pictures  # the image libraries take a moment to load

            for (_, answer), path in zip(sent.done, write_pictures(explain, sent.done), strict=True):
                answer["picture"] = str(path)
    if as_json:
        print_json({"predictions": [{"file": item.name} | reply for item, reply in sent.done], "failed": sent.failed})
    else:
        rows = [(item.name, a["label"] or "(unknown)", a["label"] and a["confidence"]) for item, a in sent.done]
        print_table(["File", "Label", "Confidence"], rows)
    finish(sent)


def print_confusions(confusions: list[dict[str, Any]]) -> None:
    print_table(["Confused", "With", "Times"], (own.values() for own in confusions[:MOST_SHOWN]))


def insight(name: Name, as_json: AsJson = False) -> None:
    """Estimate accuracy, and list confusions, suspected wrong labels and labels that need samples."""
    with connect() as client:
        found = client.call("GET", f"{path_of(name)}/insight")
    if as_json:
        return print_json(found)
    rows = [
        (own["name"], own["sample_count"], own["groups"], own["accuracy"], "add samples" * own["needs_samples"])
        for own in found["labels"]
    ]
    print_table(["Label", "Samples", "Separate ones", "Estimated accuracy", ""], rows)
    print_confusions(found["confusions"])
    print_table(
        ["Suspect sample", "Label", "Looks like", "Confidence"], (s.values() for s in found["suspects"][:MOST_SHOWN])
    )
    for twin in found["twins"]:
        say(f"{twin['label']!r} differs from {twin['merge_into']!r} only by case. `nightschool rename` merges them.")
    if found["accuracy"] is not None:
        say(f"Of the samples, {found['accuracy']:.1%} are answered rightly when left out ({span(found['interval'])}).")
    if found["doubt"]:
        say(found["doubt"])
    return None


def _change_label(client: Client, name: str, label: str, changes: dict[str, Any]) -> dict[str, Any]:
    path = f"{path_of(name)}/labels"
    ids = {own["name"]: own["id"] for own in client.items(path)}
    if (label := normal_label(label)) not in ids:
        raise BadInput(f"Classifier {name!r} has no label {label!r}. `nightschool insight` lists them.")
    return client.call("PATCH", f"{path}/{ids[label]}", json=changes)


def rename(name: Name, label: str, new_name: str, as_json: AsJson = False) -> None:
    """Rename a label, or merge it into one that has the new name."""
    with connect() as client:
        renamed = _change_label(client, name, label, {"name": new_name})
    print_json(renamed) if as_json else say(f"{renamed['name']!r} has {renamed['sample_count']} samples.")


def archive(
    name: Name,
    label: str,
    undo: Annotated[bool, typer.Option("--undo", help="Bring it back.")] = False,
    as_json: AsJson = False,
) -> None:
    """Stop answering a label, and keep its samples."""
    with connect() as client:
        changed = _change_label(client, name, label, {"archived": not undo})
    print_json(changed) if as_json else say(f"{changed['name']!r} is {'answered again' if undo else 'archived'}.")


def classifiers(as_json: AsJson = False) -> None:
    """List the classifiers."""
    with connect() as client:
        found = list(client.items("/classifiers"))
    rows = ([own[key] for key in ("name", "version", "label_count", "sample_count", "backbone")] for own in found)
    print_json(found) if as_json else print_table(["Name", "Version", "Labels", "Samples", "Backbone"], rows)
