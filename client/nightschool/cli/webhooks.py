"""Commands for webhooks."""

from typing import Annotated

import typer

from nightschool.cli.keys import reach
from nightschool.cli.terminal import (
    FAILED,
    AsJson,
    connect,
    err,
    print_json,
    print_table,
    say,
)
from nightschool.connection import segment

webhooks = typer.Typer(help="Be told of nights and drift by HTTP.", no_args_is_help=True)
Id = Annotated[str, typer.Argument(metavar="ID")]


def _path(webhook_id: str) -> str:
    return f"/admin/webhooks/{segment(webhook_id)}"


@webhooks.command()
def create(
    url: str,
    events: Annotated[list[str] | None, typer.Option("--event", help="Such as night.failed; repeat it.")] = None,
    classifiers: Annotated[list[str] | None, typer.Option("--classifier", help="Limit it to these; repeat it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add a webhook, and print the secret that signs its deliveries. It cannot be shown again."""
    with connect() as client:
        wanted = {"url": url, "events": events or None, "classifiers": classifiers or None}
        made = client.call("POST", "/admin/webhooks", json=wanted)
    say(f"Webhook {made['id']} was created.", err)
    print_json(made) if as_json else say(made["secret"])


@webhooks.command("list")
def list_webhooks(as_json: AsJson = False) -> None:
    """List the webhooks."""
    with connect() as client:
        found = list(client.items("/admin/webhooks"))
    rows = (
        (webhook["id"], webhook["url"], reach(webhook["events"]), reach(webhook["classifiers"])) for webhook in found
    )
    print_json(found) if as_json else print_table(["Id", "URL", "Events", "Classifiers"], rows)


@webhooks.command()
def deliveries(webhook_id: Id, as_json: AsJson = False) -> None:
    """List a webhook's last deliveries, newest first."""
    with connect() as client:
        found = list(client.items(f"{_path(webhook_id)}/deliveries"))
    rows = (
        (
            delivery["created_at"][:19],
            delivery["type"],
            delivery["classifier"],
            delivery["outcome"],
            delivery["due_at"] and delivery["due_at"][:19],
        )
        for delivery in found
    )
    print_json(found) if as_json else print_table(["Made (UTC)", "Event", "Classifier", "Outcome", "Next try"], rows)


@webhooks.command()
def trial(webhook_id: Id, as_json: AsJson = False) -> None:
    """Send a trial event, and say how it was answered."""
    with connect() as client:
        found = client.call("POST", f"{_path(webhook_id)}/trial")
    print_json(found) if as_json else say(found["outcome"])
    raise typer.Exit(0 if found["has_arrived"] else FAILED)


@webhooks.command()
def delete(webhook_id: Id, as_json: AsJson = False) -> None:
    """Delete a webhook, with the deliveries that it has not had yet."""
    with connect() as client:
        client.call("DELETE", _path(webhook_id))
    print_json({"deleted": webhook_id}) if as_json else say(f"Webhook {webhook_id} is deleted.")
