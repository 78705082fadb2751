"""`embed` and `search`."""

from typing import Annotated, Any

import typer

from contraray.cli import output
from contraray.cli.options import AsJson, Data, DryRun, ModelName, Settings, Tower

app = typer.Typer()


@app.command()
def embed(
    model: ModelName,
    data: Data,
    place: Annotated[
        str, typer.Option("--output", help="A Parquet file, or a folder for parts that can resume.")
    ],
    settings: Settings = None,
    tower: Tower = None,
    in_process: Annotated[
        bool | None, typer.Option("--in-process/--on-ray", help="Unset: on Ray if there is much.")
    ] = None,
    log: Annotated[bool, typer.Option("--log", help="Keep them with the version too.")] = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Write each record's id, embedding and label, in the input's order."""
    from contraray.workflows.embed import embed

    def tell(done: dict[str, Any]) -> None:
        logged = f", and logged them as {done['logged']}" if done["logged"] else ""
        output.line(f"Wrote {done['rows']:,} embeddings to {done['output']}{logged}")

    output.answer(
        as_json,
        lambda: embed(model, data, place, settings or (), tower, dry_run, in_process, log),
        tell,
    )


@app.command()
def search(
    model: ModelName,
    query: Annotated[str, typer.Argument(help="A text, an image file or a record's id.")],
    among: Annotated[
        list[str] | None,
        typer.Option(help="Embeddings from `embed`, or data. Unset: those published with MODEL."),
    ] = None,
    k: Annotated[int, typer.Option("-k", min=1, help="How many to show.")] = 10,
    is_id: Annotated[bool, typer.Option("--id", help="QUERY is an id, not a text.")] = False,
    tower: Annotated[str | None, typer.Option(help="The tower that reads QUERY.")] = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Find the nearest records, exactly."""
    from contraray.workflows.search import search

    def tell(found: dict[str, Any]) -> None:
        rows = [
            [f"{x['id']}  {x.get('text', '')[:200]}", x["label"] or "", f"{x['similarity']:.3f}"]
            for x in found["results"]
        ]
        output.table([[f"nearest of {found['searched']:,}", "label", "cosine"], *rows])

    output.answer(
        as_json, lambda: search(model, query, among or None, k, is_id, tower, settings or ()), tell
    )
