"""`models`."""

from typing import Annotated, Any

import typer

from contraray.cli import output
from contraray.cli.options import AsJson, ModelName, Tower
from contraray.config.loading import SETTINGS

app = typer.Typer(help="Registered models.", no_args_is_help=True)

Version = Annotated[str, typer.Argument(help="name, name/3 or name@alias.")]


@app.command("list")
def list_models(
    name: Annotated[str | None, typer.Argument(help="Only this model.")] = None,
    as_json: AsJson = False,
) -> None:
    """List their versions."""
    from contraray.registry.versions import listed

    output.answer(as_json, lambda: {"versions": listed(name)}, _show_versions)


@app.command()
def show(model: Version, as_json: AsJson = False) -> None:
    """Show a version's scores, data, parent, input and settings."""
    from contraray.registry.versions import details

    output.answer(as_json, lambda: details(model), _show_details)


@app.command()
def promote(
    model: Version,
    alias: Annotated[str, typer.Option(help="The alias to move.")] = "champion",
    as_json: AsJson = False,
) -> None:
    """Point an alias at a version."""
    from contraray.registry.versions import promote

    def tell(done: dict[str, Any]) -> None:
        was = f", and was {_title(done['was'])}" if done["was"] else ""
        output.line(f"@{alias} is now {_title(done['model_uri'])}{was}")

    output.answer(as_json, lambda: promote(model, alias), tell)


@app.command()
def pull(
    model: Annotated[str, typer.Argument(help="name, name/3, name@alias or an MLflow URI.")],
    folder: Annotated[
        str | None, typer.Option("--output", help="A new folder; NAME-VERSION if unset.")
    ] = None,
    embeddings: Annotated[
        bool, typer.Option("--embeddings", help="Fetch its stored embeddings too.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Download a version into a folder that works without the registry."""
    from contraray.workflows.models import pull

    def tell(done: dict[str, Any]) -> None:
        output.line(f"Pulled {_title(done['model_uri'])} into {done['output']}")
        for place in done["embeddings"]:
            output.line(f"Embeddings: {place}")

    output.answer(as_json, lambda: pull(model, folder, embeddings), tell)


@app.command()
def export(
    model: ModelName,
    place: Annotated[str, typer.Option("--output", help="The new ONNX file, or folder.")],
    tower: Tower = None,
    as_json: AsJson = False,
) -> None:
    """Write an image or vector encoder as ONNX, or a transformer for sentence-transformers."""
    from contraray.workflows.models import export

    output.answer(
        as_json,
        lambda: export(model, place, tower),
        lambda done: output.line(f"Wrote {done['output']} ({done['format']}). {done['input']}"),
    )


def _title(uri: str) -> str:
    return uri.removeprefix("models:/")


def _show_versions(found: dict[str, Any]) -> None:
    if not found["versions"]:
        output.line("No model is registered yet. Train one with contraray pretrain.")
        return
    facts = ["kind", "width", "health", "parent"]
    rows = [
        [
            " @".join([_title(each["model_uri"]), *each["aliases"]]),
            *(_title(each[fact] or "–") for fact in facts),
            each["created"][:16].replace("T", " "),
        ]
        for each in found["versions"]
    ]
    output.table([["version", *facts, "created"], *rows])


def _show_details(found: dict[str, Any]) -> None:
    output.line(" @".join([_title(found["model_uri"]), *found["aliases"]]))
    facts = ("kind", "width", "input", "health", "data", "data_fingerprint", "parent", "created")
    for name, value in ({fact: found[fact] for fact in facts} | found["embeddings"]).items():
        output.line(f"  {name.replace('_', ' '):17} {value or '–'}")
    if scores := found["scores"]:
        kinds = list(dict.fromkeys(kind for values in scores.values() for kind in values))
        rows = [
            [name, *(f"{values[kind]:.3f}" if kind in values else "–" for kind in kinds)]
            for name, values in scores.items()
        ]
        output.table([["score", *kinds], *rows])
    output.line("Settings that differ from the usual ones, which --json has too:")
    for name, value in found["config"].items():
        usual = SETTINGS[name].get_default(call_default_factory=True) if name in SETTINGS else None
        if value != usual and value not in (None, [], {}):
            output.line(f"  {name} = {value}")
