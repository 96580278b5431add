"""Commands for the night: sleep, schedules and versions."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from nightschool.classifier import find_schedule
from nightschool.cli.terminal import (
    FAILED,
    INCOMPLETE,
    AsJson,
    Name,
    connect,
    err,
    print_json,
    print_table,
    progress_bar,
    say,
)
from nightschool.connection import Connection, path_of
from nightschool.errors import BadInput, Refused

MOST_SHOWN = 10
EXIT_CODES = {"promoted": 0, "awaiting_approval": 0, "rejected": INCOMPLETE, "skipped": INCOMPLETE}


class Method(StrEnum):
    AUTO = "auto"
    SLEEP = "sleep"
    SWRL = "swrl"


def sleep(
    name: Name,
    method: Method = Method.AUTO,
    from_scratch: Annotated[bool, typer.Option("--from-scratch", help="Rebuild from the pretrained weights.")] = False,
    minutes: Annotated[float | None, typer.Option(min=0.01, help="The longest that training may take.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run a night now, or join the one that is running, and print its report."""
    with connect() as client:
        request = {"method": method, "from_scratch": from_scratch, "time_budget_seconds": minutes and 60 * minutes}
        night = follow_night(
            client, name, request, may_join=(method, from_scratch, minutes) == (Method.AUTO, False, None)
        )
    print_json(night) if as_json else print_report(night)
    raise typer.Exit(EXIT_CODES.get(night["state"], FAILED))


def follow_night(client: Connection, name: str, request: dict[str, Any], *, may_join: bool) -> dict[str, Any]:
    try:
        night_id = client.call("POST", f"/admin{path_of(name)}/nights", json=request)["id"]
    except Refused as refusal:
        if not may_join or (night_id := refusal.facts.get("night_id")) is None:
            raise
    return wait_for_night(client, night_id)


def wait_for_night(client: Connection, night_id: str) -> dict[str, Any]:
    try:
        with progress_bar("Sleeping") as progress:
            return client.wait_for_night(night_id, progress)
    except KeyboardInterrupt:
        say(f"Night {night_id} goes on in the server. `nightschool sleep` joins it again.", err)
        raise


def print_report(night: dict[str, Any]) -> None:
    version = "" if night["version"] is None else f", version {night['version']}"
    say(f"{night['state'].replace('_', ' ').capitalize()}{version}. {night['reason']}")
    if report := night["report"]:
        samples = report["samples"]
        say(
            f"{report['method']} on {report['device']} in {report['seconds']:.0f} s: {samples['trained']} samples "
            f"trained, {samples['held_out']} held out, {samples['new']} new."
        )
        if (tests := report.get("test")) and tests["count"]:
            before, after = (tests[when]["accuracy"] for when in ("before", "after"))
            say(f"Of {tests['count']} test samples, the old version gets {before:.1%} right, and the new {after:.1%}.")
        moved = [label for label in (report["gate"] or {}).get("labels", []) if label["active"] != label["candidate"]]
        moved.sort(key=lambda label: -abs(label["candidate"] - label["active"]))
        rows = ((label["label"], label["active"], label["candidate"]) for label in moved[:MOST_SHOWN])
        print_table(["Label", "Before", "After"], rows)


def schedule(
    name: Name,
    cron: Annotated[str | None, typer.Argument(help="Unix cron, such as '0 3 * * *'. Leave it out to look.")] = None,
    timezone: Annotated[str | None, typer.Option(help="Such as Europe/Paris.")] = None,
    method: Method | None = None,
    off: Annotated[bool, typer.Option("--off", help="Sleep only when asked.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show or change when a classifier sleeps. What is not given stays as it is."""
    path = f"/admin{path_of(name)}/schedule"
    changes = {key: value for key, value in {"cron": cron, "timezone": timezone, "method": method}.items() if value}
    if off and changes:
        raise typer.BadParameter("--off takes no schedule.")
    with connect() as client:
        if off:
            client.call("DELETE", path)
        found = find_schedule(client, name)
        if changes:
            kept = {key: found[key] for key in ("cron", "timezone", "method")} if found else {}
            found = client.call("PUT", path, json=kept | changes)
    if as_json:
        print_json(found)
    else:
        say(
            "{cron} in {timezone}, by {method}. Next: {next_run}".format(**found)
            if found
            else "It sleeps only when asked."
        )


def versions(name: Name, as_json: AsJson = False) -> None:
    """List a classifier's versions, newest first."""
    with connect() as client:
        found = list(client.items(f"/admin{path_of(name)}/versions"))
    rows = (
        (v["number"], "active" if v["active"] else "", v["created_at"][:16], v["reason"] or v["backbone"])
        for v in found
    )
    print_json(found) if as_json else print_table(["Version", "", "Made (UTC)", ""], rows)


def rollback(
    name: Name,
    number: Annotated[int | None, typer.Argument(help="By default, the latest older version that has served.")] = None,
    as_json: AsJson = False,
) -> None:
    """Activate another version. This also approves one that is waiting."""
    with connect() as client:
        path = f"/admin{path_of(name)}/versions"
        if number is None:
            found = list(client.items(path))
            active = next(version["number"] for version in found if version["active"])
            if not (served := [v for v in found if v["activated_at"] and v["number"] < active]):
                raise BadInput(f"No version of {name!r} served before version {active}.")
            number = max(served, key=lambda version: version["activated_at"])["number"]
        version = client.call("POST", f"{path}/{number}/activate")
    print_json(version) if as_json else say(f"Version {number} serves.")


def delete_version(name: Name, number: Annotated[int, typer.Argument(min=0)], as_json: AsJson = False) -> None:
    """Delete a version that is not active. This also declines one that is waiting."""
    with connect() as client:
        client.call("DELETE", f"/admin{path_of(name)}/versions/{number}")
    print_json({"deleted": number}) if as_json else say(f"Version {number} is deleted.")
