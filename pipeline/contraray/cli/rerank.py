"""`rerank`: rank candidates by a stated intent and by rounds of likes and dislikes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import box
from rich.table import Table

from contraray.cli import output
from contraray.cli.options import AsJson, Settings, Tower

if TYPE_CHECKING:
    from contraray.preference.ranking import Ranking

app = typer.Typer()
rerank = typer.Typer(help="Rank candidates by an intent, likes and dislikes.", no_args_is_help=True)
app.add_typer(rerank, name="rerank")

Candidates = Annotated[
    str, typer.Argument(help="A table with ids, texts or features, and confidences.")
]
Saved = Annotated[str, typer.Argument(help="A re-ranker's name, or its .safetensors file.")]
Anywhere = Annotated[
    str, typer.Argument(help="A saved re-ranker, or a registered one: name/3, name@alias.")
]
NewName = Annotated[str, typer.Option(help="A name to save it under, or a .safetensors file.")]
Encoder = Annotated[
    str | None, typer.Option(help="A registered model, or a Hugging Face org/name or folder.")
]
Vectors = Annotated[
    str | None, typer.Option(help="Embeddings of the candidates or of their features.")
]
Others = Annotated[str | None, typer.Option(help="Other users' ratings, to train on first.")]
Replace = Annotated[bool, typer.Option("--replace", help="Discard one of that name.")]
Top = Annotated[int, typer.Option(min=0, help="How many to show; 0 for all.")]
Unjudged = Annotated[bool, typer.Option("--unjudged", help="Leave out what has been judged.")]


@rerank.command()
def start(
    candidates: Candidates,
    name: NewName,
    intent: Annotated[
        str | None, typer.Option(help="The wish: a text, a vector in JSON, or a .npy file.")
    ] = None,
    encoder: Encoder = None,
    vectors: Vectors = None,
    tower: Tower = None,
    others: Others = None,
    settings: Settings = None,
    replace: Replace = False,
    top: Top = 10,
    as_json: AsJson = False,
) -> None:
    """Embed the candidates, save a new re-ranker, and show its first ranking."""
    from contraray.workflows.reranker import Reranker, refuse_to_replace

    def started() -> Ranking:
        refuse_to_replace(name, replace)
        sources: dict[str, Any] = {"encoder": encoder, "vectors": vectors, "tower": tower}
        made = Reranker(candidates, intent, **sources, others=others, settings=settings or ())
        return made.save(name, replace=replace).rank(top or None)

    output.answer(as_json, started, _show)


@rerank.command()
def feedback(
    name: Saved,
    like: Annotated[list[str] | None, typer.Option(help="An id, a text, or Cafe+Park.")] = None,
    dislike: Annotated[list[str] | None, typer.Option(help="Both may be repeated.")] = None,
    table: Annotated[str | None, typer.Option(help="A table of items and ratings.")] = None,
    settings: Settings = None,
    top: Top = 10,
    unjudged: Unjudged = False,
    as_json: AsJson = False,
) -> None:
    """Add a round of likes and dislikes, and show the new ranking."""
    from contraray.workflows.reranker import saved

    def ranked() -> Ranking:
        told = saved(name).feedback(like or (), dislike or (), table=table, settings=settings or ())
        return told.rank(top or None, unjudged=unjudged)

    output.answer(as_json, ranked, _show)


@rerank.command()
def undo(name: Saved, top: Top = 10, as_json: AsJson = False) -> None:
    """Take back the last round."""
    from contraray.workflows.reranker import saved

    output.answer(as_json, lambda: saved(name).undo().rank(top or None), _show)


@rerank.command()
def show(
    name: Anywhere,
    settings: Settings = None,
    top: Top = 10,
    unjudged: Unjudged = False,
    file: Annotated[
        str | None, typer.Option("--output", help="Write all of it: .csv, .jsonl or .parquet.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the ranking. --set rerank.scorer=weighted tries another scorer, and saves nothing."""
    from contraray.row_files import write_rows
    from contraray.workflows.reranker import Reranker

    def ranked() -> Ranking:
        wanted = None if file else top or None
        found = Reranker.load(name).rank(wanted, unjudged=unjudged, settings=settings or ())
        if file:
            write_rows(file, found.rows)
        return found.model_copy(update={"rows": found.rows[: top or None]})

    output.answer(as_json, ranked, _show)


@rerank.command("list")
def list_saved(as_json: AsJson = False) -> None:
    """List the saved re-rankers. With --json, each has its feedback and settings."""
    from contraray.workflows.reranker import Reranker, saved_names

    def described(name: str) -> dict[str, Any]:
        each = Reranker.load(name)
        facts = {"name": name, "file": str(each.file), "candidates": len(each.profile.candidates)}
        return facts | each.origin | {"rounds": each.rounds, "settings": each.profile.settings}

    def shown(found: dict[str, Any]) -> None:
        rows = [
            [each["name"], f"{each['candidates']:,}", str(len(each["rounds"])), each["intent"]]
            for each in found["rerankers"]
        ]
        output.table([["name", "candidates", "rounds", "intent"], *rows])

    output.answer(as_json, lambda: {"rerankers": [*map(described, saved_names())]}, shown)


@rerank.command()
def register(
    saved_name: Saved,
    name: Annotated[str | None, typer.Option(help="Its name in MLflow; its own if unset.")] = None,
    as_json: AsJson = False,
) -> None:
    """Register its candidates, feedback and network in MLflow."""
    from contraray.workflows.reranker import file_for, saved

    def registered() -> dict[str, str]:
        own = file_for(saved_name).name.rpartition(".")[0]
        return {"model_uri": saved(saved_name).register(name or own)}

    output.answer(as_json, registered, lambda done: output.line(f"Registered {done['model_uri']}"))


@rerank.command()
def copy(
    source: Anywhere, name: NewName, replace: Replace = False, as_json: AsJson = False
) -> None:
    """Save a copy of a re-ranker, such as a registered one, to go on giving it feedback."""
    from contraray.workflows.reranker import Reranker

    output.answer(
        as_json,
        lambda: {"file": str(Reranker.load(source).save(name, replace=replace).file)},
        lambda done: output.line(f"Saved {done['file']}"),
    )


@rerank.command()
def patterns(
    places: Annotated[list[str], typer.Argument(help="Tables of categories and coordinates.")],
    distance: Annotated[float, typer.Option(help="What is near: metres, or the unit of x and y.")],
    file: Annotated[str, typer.Option("--output", help="The .csv, .jsonl or .parquet to write.")],
    min_index: Annotated[float, typer.Option(help="The lowest participation index.")] = 0.1,
    max_size: Annotated[int, typer.Option(help="The most categories in a pattern.")] = 3,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Find co-location patterns among places, as candidates to rank."""
    from contraray.workflows.rerank import patterns

    def shown(done: dict[str, Any]) -> None:
        for row in done["best"]:
            output.line(f"{row['participation_index']:.3f}  {' + '.join(row['pattern'])}")
        output.line(f"Wrote {done['patterns']:,} patterns of {done['places']:,} places to {file}")

    output.answer(
        as_json,
        lambda: patterns(places, file, distance, min_index, max_size, settings or ()),
        shown,
    )


@rerank.command()
def experiment(
    candidates: Candidates,
    ratings: Annotated[str, typer.Argument(help="A table of users, items and ratings.")],
    folder: Annotated[str, typer.Option("--output", help="For curves.png and curves.csv.")],
    encoder: Encoder = None,
    vectors: Vectors = None,
    tower: Tower = None,
    intents: Annotated[str | None, typer.Option(help="A table of user and intent.")] = None,
    others: Others = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Replay ratings as rounds of feedback, and plot each scorer's precision@k and NDCG@k."""
    from contraray.workflows.rerank import experiment

    given: dict[str, Any] = {"encoder": encoder, "vectors": vectors, "tower": tower}
    given |= {"intents": intents, "others": others, "overrides": settings or ()}
    output.answer(as_json, lambda: experiment(candidates, ratings, folder, **given), _show_curves)


def _show(ranking: Ranking) -> None:
    parts = ["score", "preference", "confidence", "similarity"]
    parts += ["weight"] * (ranking.scorer == "weighted")
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in ("", "id", "item"):
        table.add_column(name, overflow="fold")
    for name in parts:
        table.add_column(name, justify="right", no_wrap=True)
    for row in ranking.rows:
        item = (row["text"] or " + ".join(row["features"]))[:200]
        item += f" ({row['feedback']}d)" if row["feedback"] else ""
        table.add_row(str(row["rank"]), row["id"], item, *(f"{row[name]:.3f}" for name in parts))
    output.stdout.print(table)
    output.line(
        f"Round {ranking.round}, {ranking.scorer}, intent {ranking.intent_share:.0%}: "
        f"score = {ranking.alpha:.3g} × preference + {1 - ranking.alpha:.3g} × confidence"
    )
    for note in ranking.notes:
        output.line(note)


def _show_curves(done: dict[str, Any]) -> None:
    ndcg = {(row["scorer"], row["among"], row["round"]): row["ndcg"] for row in done["curves"]}
    last = done["curves"][-1]["round"]
    shown = [(among, number) for among in ("rated", "all") for number in (0, last)]
    rows = [
        [scorer, *(f"{ndcg[scorer, *each]:.3f}" for each in shown)]
        for scorer in dict.fromkeys(scorer for scorer, _, _ in ndcg)
    ]
    output.table([[f"NDCG@{done['k']}", *(f"{among}, round {n}" for among, n in shown)], *rows])
    output.line(f"The curves of {done['users']:,} users are in {done['output']}")
