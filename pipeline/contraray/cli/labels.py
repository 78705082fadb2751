"""The commands that put labels to use."""

from typing import TYPE_CHECKING, Annotated

import typer

from contraray.cli import output
from contraray.cli.options import AsJson, Data, InProcess, ModelName, Settings, Tower
from contraray.config.finetune import Task

if TYPE_CHECKING:
    from contraray.workflows.result import Finetuned

app = typer.Typer()

Test = Annotated[list[str] | None, typer.Option(help="Score on this, and fit on all of DATA.")]
Labels = Annotated[str | None, typer.Option(help="A table of ids and their labels.")]
Kind = Annotated[Task | None, typer.Option(help="What a label is; found from the labels if unset.")]
_BUDGET = "Labels to learn from: a share such as 1%, a number for each class, or all."


@app.command()
def probe(
    model: Annotated[str, typer.Argument(help="A model or, with no DATA, stored embeddings.")],
    data: Annotated[list[str] | None, typer.Argument(help="Labelled records.")] = None,
    test: Test = None,
    labels: Labels = None,
    probes: Annotated[list[str] | None, typer.Option("--probe", help="knn, linear or svm.")] = None,
    budgets: Annotated[list[str] | None, typer.Option("--budget", help=_BUDGET)] = None,
    draws: Annotated[int | None, typer.Option(help="Draws of each budget; 3 if unset.")] = None,
    task: Kind = None,
    beside: Annotated[list[str] | None, typer.Option(help="Another model to compare.")] = None,
    label_noise: Annotated[
        list[float] | None, typer.Option(help="Also fit with this share of wrong labels.")
    ] = None,
    perturb: Annotated[
        list[str] | None, typer.Option(metavar="NAME=AMOUNT", help="Also score damaged input.")
    ] = None,
    settings: Settings = None,
    tower: Tower = None,
    in_process: InProcess = False,
    as_json: AsJson = False,
) -> None:
    """Score an encoder on labelled data, beside its baselines. Most options can be repeated."""
    from contraray.workflows.probe import probe

    output.answer(
        as_json,
        lambda: probe(
            *(model, data or None, test, settings or (), in_process, tower),
            labels=labels,
            beside=beside or (),
            probes=probes,
            budgets=budgets,
            draws=draws,
            task=task,
            label_noise=label_noise,
            perturb=perturb,
        ),
        output.show_scores,
    )


@app.command()
def finetune(
    model: ModelName,
    data: Data,
    test: Test = None,
    labels: Labels = None,
    budget: Annotated[str, typer.Option(help=_BUDGET)] = "all",
    seeds: Annotated[int, typer.Option(help="Runs, each with its own draw of labels.")] = 3,
    task: Kind = None,
    settings: Settings = None,
    name: Annotated[
        str | None, typer.Option(help="The new model's; DATA-finetuned if unset.")
    ] = None,
    tower: Tower = None,
    as_json: AsJson = False,
) -> None:
    """Train an encoder on labels, beside training from scratch, and register it."""
    from contraray.workflows.finetune import finetune

    output.answer(
        as_json,
        lambda: finetune(
            model,
            data,
            test=test,
            labels=labels,
            budget=budget,
            seeds=seeds,
            task=task,
            settings=settings or (),
            name=name,
            tower=tower,
        ),
        _show_finetuned,
    )


def _show_finetuned(result: "Finetuned") -> None:
    output.show_scores(result)
    name = result.model_uri.removeprefix("models:/")
    output.line()
    output.line(f"Model   {name} (the first seed's, from {result.parent.removeprefix('models:/')})")
    output.line(f'Python  contraray.predict("{name}", items)')
    output.line(f"Shell   contraray predict {name} DATA --output predictions.parquet")


@app.command()
def predict(
    model: ModelName,
    data: Data,
    file: Annotated[str, typer.Option("--output", help="The .parquet, .csv or .jsonl to write.")],
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Write each record's label as a fine-tuned model predicts it, in the input's order."""
    from contraray.workflows.predict import predict_into

    output.answer(
        as_json,
        lambda: predict_into(model, data, file, settings or ()),
        lambda done: output.line(f"Wrote {done['rows']:,} predictions to {done['output']}"),
    )
