"""Commands for a classifier in use: feedback, stats, its rules, and forgetting."""

from typing import Annotated, Any

import typer

from nightschool.cli.night import wait_for_night
from nightschool.cli.terminal import (
    FAILED,
    AsJson,
    Name,
    connect,
    print_json,
    print_table,
    say,
    span,
)
from nightschool.connection import given, path_of, segment

Moment = Annotated[str | None, typer.Option(help="Such as 2030-01-31 or 2030-01-31T08:00. In UTC without an offset.")]


def feedback(
    name: Name,
    prediction_id: Annotated[str, typer.Argument(metavar="ID", help="The prediction's.")],
    label: Annotated[str, typer.Argument(help="What the image really showed.")],
    create: Annotated[bool, typer.Option("--create", help="Make the label if it does not exist.")] = False,
    as_json: AsJson = False,
) -> None:
    """Say what a predicted image really showed."""
    with connect() as client:
        path = f"{path_of(name)}/predictions/{segment(prediction_id)}/feedback"
        found = client.call("POST", path, json={"label": label, "create": create})
    taught = f" Its image is now sample {found['sample_id']} of that label." if found["sample_id"] else ""
    print_json(found) if as_json else say(f"The answer was {'right' if found['was_right'] else 'wrong'}.{taught}")


def stats(name: Name, after: Moment = None, before: Moment = None, as_json: AsJson = False) -> None:
    """Count predictions, unknown ones and feedback, and say whether the answers have drifted."""
    with connect() as client:
        found = client.call("GET", f"{path_of(name)}/stats", params=given(after=after, before=before))
    if as_json:
        return print_json(found)
    columns = ("predictions", "unknown", "feedback", "accuracy")
    for key in ("day", "version"):
        rows = ([row[column] for column in (key, *columns)] for row in found[f"by_{key}"])
        print_table([column.capitalize() for column in (key, *columns)], rows)
    say(f"{found['predictions']} predictions, of which {found['unknown']} came back unknown.")
    if count := found["feedback"]:
        say(f"Of the {count} with feedback, {found['accuracy']:.1%} were right ({span(found['interval'])}).")
    return say(_drift_in_words(found["drift"]))


def _drift_in_words(drift: dict[str, Any]) -> str:
    if drift["scores"] is None:
        return "The active version has answered too few images to tell drift."
    if not drift["detected"]:
        return "The answers have not drifted."
    sign = max(drift["scores"], key=drift["scores"].get)
    return f"The answers have drifted since {drift['since'][:16]} UTC, most in their {sign}. Look at the latest images."


def configure(
    name: Name,
    strictness: Annotated[float | None, typer.Option(help="From 0 to 1. Higher calls more images unknown.")] = None,
    normal_label: Annotated[str | None, typer.Option(help="The label of good parts.")] = None,
    capture_below: Annotated[
        float | None, typer.Option(help="Keep for review each image that is unknown, or has less confidence.")
    ] = None,
    no_capture: Annotated[bool, typer.Option("--no-capture", help="Stop keeping them.")] = False,
    test_veto: Annotated[bool | None, typer.Option(help="Reject a version that is worse on the test samples.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show or change a classifier's settings. What is not given stays as it is."""
    if no_capture and capture_below is not None:
        raise typer.BadParameter("Give --capture-below or --no-capture, not both.")
    changes = given(strictness=strictness, normal_label=normal_label, capture_below=capture_below, test_veto=test_veto)
    changes |= {"capture_below": None} if no_capture else {}
    with connect() as client:
        found = client.call("PATCH", path_of(name), json=changes) if changes else client.call("GET", path_of(name))
    rows = ((key, None if value is None else str(value)) for key, value in found.items())
    print_json(found) if as_json else print_table(["Setting", "Value"], rows)


def forget(
    name: Name,
    ids: Annotated[list[str] | None, typer.Option("--id", help="A sample's id; repeat it.")] = None,
    label: Annotated[str | None, typer.Option(help="The samples with this label.")] = None,
    external_id: Annotated[str | None, typer.Option(help="The samples with this external id.")] = None,
    metadata: Annotated[str | None, typer.Option(help="The samples with every entry of this JSON object.")] = None,
    as_json: AsJson = False,
) -> None:
    """Delete samples, rebuild without them, and delete every version that may have learnt from them."""
    if not (query := given(id=ids, label=label, external_id=external_id, metadata=metadata)):
        raise typer.BadParameter("Say which samples, by --id, --label, --external-id or --metadata.")
    with connect() as client:
        found = client.call("DELETE", f"{path_of(name)}/samples", params=query | {"forget": True})
        if found["night_id"] is None:
            raise SystemExit("No sample matches, so nothing was forgotten.")
        night = wait_for_night(client, found["night_id"])
        is_done = not any(version["must_forget"] for version in client.items(f"/admin{path_of(name)}/versions"))
    if as_json:
        print_json(found | {"done": is_done})
    elif is_done:
        say(f"{found['count']} samples are deleted, and no version that learnt from them is left.")
    else:
        say(f"{found['count']} samples are deleted, but the rebuild did not end. {night['reason']} Run a night.")
    raise typer.Exit(0 if is_done else FAILED)
