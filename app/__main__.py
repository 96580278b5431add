"""`python -m app`, the same as the `nightschool` command."""

from app.cli.main import cli

cli()
