"""Arguments and options that several commands share."""

from typing import Annotated

import typer

Data = Annotated[
    list[str], typer.Argument(help="Folders, files, URIs, or names such as mnist, MUTAG or cora.")
]
ModelName = Annotated[
    str, typer.Argument(help="name, name/3, name@alias, an MLflow URI or a folder.")
]
Recipe = Annotated[
    str | None, typer.Option(help="A name from `contraray recipes`, or a YAML file.")
]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")
]
Tower = Annotated[str | None, typer.Option(help="Of two towers: left, right, or a kind of data.")]
InProcess = Annotated[bool, typer.Option("--in-process", help="Run here, without Ray.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
Name = Annotated[str | None, typer.Option(help="The model's name; the data's if unset.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Check and show the plan, and stop.")]
