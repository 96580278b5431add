"""The command that teaches, and what it shares with the others that read images."""

import codecs
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from nightschool.cli.terminal import (
    INCOMPLETE,
    AsJson,
    Name,
    connect,
    err,
    errors_as_exit,
    print_json,
    print_table,
    say,
    send_showing,
)
from nightschool.errors import BadInput
from nightschool.images import Item
from nightschool.importers.finding import Found, find_items
from nightschool.importers.options import LabelFrom, Options, Several
from nightschool.sending import Sent

MOST_NAMED = 8  # labels, in the line that says what was found


def _codec(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError as error:
        raise typer.BadParameter(str(error)) from error


Paths = Annotated[
    list[Path], typer.Argument(exists=True, help="Images, folders, zips, tables, or other tools' exports.")
]
Encoding = Annotated[str, typer.Option(callback=_codec, help="Of a table or JSON file, or of the names in a zip.")]
Depth = Annotated[LabelFrom | None, typer.Option(help="Which of nested folders names the label.")]
LabelColumn = Annotated[str | None, typer.Option(help="The column, field or Label Studio tag that holds the label.")]
SeveralLabels = Annotated[Several | None, typer.Option(help="What to do with an image that has several labels.")]


class Split(StrEnum):
    TRAIN = "train"
    TEST = "test"


def finish(sent: Sent) -> None:
    if sent.failed:
        raise typer.Exit(INCOMPLETE)


def find_labelled(paths: list[Path], stack: ExitStack, options: Options, *, may_lack: bool = False) -> Found:
    found = find_items(paths, stack, options)
    for note in found.notes:
        say(note, err)
    if not may_lack and not any(item.label for item in found.items):
        raise BadInput(
            "No image has a label. Give a folder of label folders or a table; or to teach, --label or --unlabelled."
        )
    return found


def teach(
    name: Name,
    paths: Paths,
    label: Annotated[str | None, typer.Option(help="One label for every image.")] = None,
    unlabelled: Annotated[bool, typer.Option("--unlabelled", help="Put images without a label up for review.")] = False,
    relabel: Annotated[bool, typer.Option("--relabel", help="Change the label of images taught before.")] = False,
    split: Annotated[Split | None, typer.Option(help="With test, they are only ever asked, never learnt.")] = None,
    label_from: Depth = None,
    label_column: LabelColumn = None,
    several: SeveralLabels = None,
    encoding: Encoding = "utf-8",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what is found. It needs no server.")] = False,
    as_json: AsJson = False,
) -> None:
    """Teach images. Bad files are reported and passed over; run it again to resume."""
    options = Options(
        encoding=encoding, with_labels=label is None, label_from=label_from, label_column=label_column, several=several
    )
    with errors_as_exit(), ExitStack() as stack:
        found = find_labelled(paths, stack, options, may_lack=unlabelled or label is not None)
        items = [
            replace(
                item,
                label=item.label if label is None else label,
                fields=item.fields | ({"split": split} if split else {}),
            )
            for item in found.items
        ]
        described = _describe(found, items)
        if dry_run:
            return _print_found(described, items, as_json=as_json)
        say(_in_words(described), err)
        with connect() as client:
            query = {"on_conflict": "relabel"} if relabel else {}
            sent = send_showing(client, name, "samples", items, query, needs_label=not unlabelled)
    known = sum(reply["duplicate"] for _, reply in sent.done)
    labels = Counter(reply["label"] for _, reply in sent.done if reply["label"] is not None)
    new = len(sent.done) - known
    if as_json:
        print_json({"taught": new, "known": known, "labels": labels, "failed": sent.failed, "found": described})
    else:
        say(f"Taught {new} images in {len(labels)} labels; {known} known, {len(sent.failed)} failed.")
        if tests := sum(reply["split"] == "test" for _, reply in sent.done):
            say(f"{tests} are test samples, which it never learns from.")
    return finish(sent)


def _split_of(item: Item) -> str:
    return item.fields.get("split", "train")


def _describe(found: Found, items: list[Item]) -> dict[str, Any]:
    splits = Counter(_split_of(item) for item in items)
    return {
        "format": ", ".join(found.formats),
        "images": len(items),
        "labels": dict(sorted(Counter(item.label for item in items if item.label is not None).items())),
        "unlabelled": sum(item.label is None for item in items),
        "splits": {split.value: splits[split] for split in Split},
        "missing": found.missing,
        "notes": found.notes,
    }


def _in_words(described: dict[str, Any]) -> str:
    labels, splits = list(described["labels"]), described["splits"]
    named = ", ".join(labels[:MOST_NAMED]) + (", ..." if len(labels) > MOST_NAMED else "")
    return (
        f"Found {described['format']}: {splits['train']} images to train on and {splits['test']} to test on, "
        f"in {len(labels)} labels" + (f" ({named})." if labels else ".")
    )


def _print_found(described: dict[str, Any], items: list[Item], *, as_json: bool) -> None:
    if as_json:
        print_json(described)
    else:
        counts = Counter((item.label, _split_of(item)) for item in items)
        labels = [*described["labels"], *([None] if described["unlabelled"] else [])]
        print_table(
            ["Label", "Train", "Test"], ((label, *(counts[label, split] for split in Split)) for label in labels)
        )
        say(_in_words(described))
        if missing := described["missing"]:
            say(f"{len(missing)} listed images were not found, such as {missing[0]}.")
    raise typer.Exit(INCOMPLETE if described["missing"] else 0)
