"""Commands for the day: predicting, insight, and labels."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from nightschool.classifier import label_path
from nightschool.cli.export import require_empty
from nightschool.cli.teaching import Encoding, Paths, finish
from nightschool.cli.terminal import AsJson, Name, Version, connect, print_json, print_table, say, send_showing, span
from nightschool.connection import path_of
from nightschool.images import require_pillow
from nightschool.importers.finding import find_items
from nightschool.importers.options import Options

MOST_SHOWN = 10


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
            require_pillow("Drawing heat maps")
            require_empty(explain)
        items = find_items(paths, stack, Options(encoding=encoding, with_labels=False)).items
        query = {"top_k": top_k, "labels": among or [], "capture": capture, "explain": bool(explain)}
        query |= {} if version is None else {"version": version}
        sent = send_showing(client, name, "predict", items, query, needs_label=False)
        if explain:
            from nightschool.cli.heat import write_pictures  # the image libraries take a moment to load

            for (_, answer), path in zip(sent.done, write_pictures(explain, sent.done), strict=True):
                answer["picture"] = str(path)
    if as_json:
        print_json({"predictions": [{"file": item.name} | reply for item, reply in sent.done], "failed": sent.failed})
    else:
        rows = [(item.name, a["label"] or "(unknown)", a["label"] and a["confidence"]) for item, a in sent.done]
        print_table(["File", "Label", "Confidence"], rows)
    finish(sent)


def print_confusions(confusions: list[dict[str, Any]]) -> None:
    print_table(["Confused", "With", "Times"], (pair.values() for pair in confusions[:MOST_SHOWN]))


def insight(name: Name, as_json: AsJson = False) -> None:
    """Estimate accuracy, and list confusions, suspected wrong labels and labels that need samples."""
    with connect() as client:
        found = client.call("GET", f"{path_of(name)}/insight", params={"wait": True})
    if as_json:
        return print_json(found)
    rows = [
        (
            label["name"],
            label["sample_count"],
            label["groups"],
            label["accuracy"],
            "add samples" * label["needs_samples"],
        )
        for label in found["labels"]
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


def rename(name: Name, label: str, new_name: str, as_json: AsJson = False) -> None:
    """Rename a label, or merge it into one that has the new name."""
    with connect() as client:
        renamed = client.call("PATCH", label_path(client, name, label), json={"name": new_name})
    print_json(renamed) if as_json else say(f"{renamed['name']!r} has {renamed['sample_count']} samples.")


def archive(
    name: Name,
    label: str,
    undo: Annotated[bool, typer.Option("--undo", help="Bring it back.")] = False,
    as_json: AsJson = False,
) -> None:
    """Stop answering a label, and keep its samples."""
    with connect() as client:
        changed = client.call("PATCH", label_path(client, name, label), json={"archived": not undo})
    print_json(changed) if as_json else say(f"{changed['name']!r} is {'answered again' if undo else 'archived'}.")


def classifiers(as_json: AsJson = False) -> None:
    """List the classifiers."""
    with connect() as client:
        found = list(client.items("/classifiers"))
    rows = ([row[key] for key in ("name", "version", "label_count", "sample_count", "backbone")] for row in found)
    print_json(found) if as_json else print_table(["Name", "Version", "Labels", "Samples", "Backbone"], rows)
