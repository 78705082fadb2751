"""`cache`."""

import datetime
from typing import Annotated, Any

import typer

from contraray.cli import output
from contraray.cli.options import AsJson, Recipe, Settings
from contraray.config.loading import load_config

app = typer.Typer(help="Prepared data, in the home or at storage.uri.", no_args_is_help=True)


@app.command("list")
def list_entries(recipe: Recipe = None, settings: Settings = None, as_json: AsJson = False) -> None:
    """Show each entry's data, size and last use."""
    config = load_config(recipe, settings or ())
    from contraray.workflows.cache import list_cache

    def show(found: dict[str, Any]) -> None:
        for entry in found["entries"]:
            when = datetime.datetime.fromisoformat(entry["last_used"]).astimezone()
            used = "in use" if entry["in_use"] else f"{when:%Y-%m-%d %H:%M}"
            output.line(f"{entry['key']:24}{_size(entry):>13}  {used:18}{entry['data'] or ''}")
        output.line(f"{_size(found)} in {found['cache']}")

    output.answer(as_json, lambda: list_cache(config), show)


@app.command()
def clear(
    keys: Annotated[
        list[str] | None, typer.Argument(help="As `cache list` printed them; all if none.")
    ] = None,
    unused_days: Annotated[
        float, typer.Option(min=0, help="Only entries that were not used for this long.")
    ] = 0,
    recipe: Recipe = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Delete entries, except those that a job is using. They are made again when needed."""
    config = load_config(recipe, settings or ())
    from contraray.workflows.cache import clear_cache

    def show(done: dict[str, Any]) -> None:
        for entry in done["in_use"]:
            output.line(f"Kept {entry['key']} ({entry['data']}): a job is using it")
        output.line(f"Freed {_size(done)}")

    output.answer(as_json, lambda: clear_cache(config, keys or (), unused_days), show)


def _size(measured: dict[str, Any]) -> str:
    return f"{measured['bytes'] / 1e6:,.1f} MB"
