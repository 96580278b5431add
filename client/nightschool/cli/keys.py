"""Commands for keys."""

from enum import StrEnum
from typing import Annotated

import typer

from nightschool.cli.terminal import (
    AsJson,
    connect,
    err,
    print_json,
    print_table,
    say,
)
from nightschool.connection import segment

keys = typer.Typer(help="Create, list and revoke keys.", no_args_is_help=True)


class Scope(StrEnum):
    PREDICT = "predict"
    TEACH = "teach"
    CURATE = "curate"
    ADMIN = "admin"


@keys.command()
def create(
    scope: Scope,
    name: Annotated[str | None, typer.Option(help="For your own use, such as where it is kept.")] = None,
    classifiers: Annotated[list[str] | None, typer.Option("--classifier", help="Limit it to these; repeat it.")] = None,
    neighbor_details: Annotated[
        bool, typer.Option("--neighbor-details", help="Let it see neighbours' external ids and metadata.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Print a new key, which cannot be shown again."""
    with connect() as client:
        rights = {"scope": scope, "classifiers": classifiers or None, "neighbor_details": neighbor_details}
        made = client.call("POST", "/admin/keys", json=rights | {"name": name})
    say(f"Key {made['id']} was created.", err)
    print_json(made) if as_json else say(made["key"])


@keys.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """List the keys."""
    with connect() as client:
        found = list(client.items("/admin/keys"))
    rows = (
        (
            key["id"],
            key["name"],
            key["scope"],
            reach(key["classifiers"]),
            key["created_at"][:16],
            (key["last_used_at"] or "-")[:16],
        )
        for key in found
    )
    columns = ["Id", "Name", "Scope", "Classifiers", "Made (UTC)", "Last used"]
    print_json(found) if as_json else print_table(columns, rows)


def reach(names: list[str] | None) -> str:
    return "all" if names is None else ", ".join(names) or "(deleted)"


@keys.command()
def revoke(key_id: Annotated[str, typer.Argument(metavar="ID")], as_json: AsJson = False) -> None:
    """Revoke a key by its id."""
    with connect() as client:
        client.call("DELETE", f"/admin/keys/{segment(key_id)}")
    print_json({"revoked": key_id}) if as_json else say(f"Key {key_id} is revoked.")
