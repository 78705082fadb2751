"""What commands print: one JSON object, or text for a person."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from contraray.environment import embedded_store, home, tracking_uri
from contraray.errors import hide_credentials, needing_room

if TYPE_CHECKING:
    from contraray.workflows.result import Result, Scores, SearchResult

stdout = Console(markup=False, emoji=False, highlight=False)


def line(text: str = "") -> None:
    stdout.print(text, soft_wrap=True)


def answer(as_json: bool, work: Callable[[], Any], show: Callable[[Any], None]) -> Any:
    """Do a command's work, with stdout kept for its answer alone."""
    try:
        with _stdout_to_stderr(), needing_room(f"in {home()}, or for temporary files"):
            result = work()
    except Exception as error:
        hide_credentials(error)
        raise
    if as_json:
        print(json.dumps(result, default=lambda model: model.model_dump()))
    else:
        show(result)
    return result


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """By file descriptor, so that libraries' and child processes' output moves too."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def table(cells: list[list[str]]) -> None:
    header, *rows = cells
    shown = Table(header[0], box=box.SIMPLE_HEAD)
    for name in header[1:]:
        shown.add_column(name, justify="right", style="bold" if name == "trained" else "")
    for row in rows:
        shown.add_row(*row)
    stdout.print(shown)


def show_scores(scores: Scores) -> None:
    table(scores.table)
    for note in scores.notes:
        line(note)


def show_result(result: Result) -> None:
    show_scores(result)
    name = result.model_uri.removeprefix("models:/")
    store = "contraray ui" if tracking_uri() == embedded_store() else "MLFLOW_TRACKING_URI"
    early = ", stopped early on a plateau" if result.stopped_early else ""
    line()
    line(f"Model   {name} ({result.steps:,} steps in {result.train_seconds:,.0f} s{early})")
    line(f"Report  {result.report}")
    line(f"MLflow  run {result.run_id} ({store})")
    line(f'Python  contraray.load("{name}").embed(items)')
    line(f"Shell   contraray embed {name} DATA --output embeddings.parquet")


def show_search(result: SearchResult) -> None:
    score = result.trials[0]["score"]
    line(f"The best of {len(result.trials)} trials scored {score:.4f}, by {result.measure}:")
    for name, value in result.best.items():
        line(f"  {name} = {value:.3g}" if isinstance(value, float) else f"  {name} = {value}")
    show_result(result)
    line(f"Recipe  {result.recipe}")
    line(f"Search  {result.search_report}")


def show_plan(plan: dict[str, Any]) -> None:
    """The whole text is YAML, so it can be saved as a recipe."""
    import yaml

    cache, needs = plan["cache"], plan["resources"]
    about = "" if cache["prepared"] else "about "
    line(yaml.safe_dump(plan["config"], sort_keys=False, allow_unicode=True))
    line(
        f"# Needs {needs['workers']} worker(s), {needs['cpus']} CPU(s) and {needs['gpus']} GPU(s)."
    )
    size, records = f"{cache['bytes'] / 1e6:,.1f} MB", f"{cache['train_records']:,}"
    line(f"# Cache: {about}{size}, with {about}{records} training records.")


def show_preview(done: dict[str, Any]) -> None:
    if done["output"]:
        line(f"Drew {done['records']} records and their views in {done['output']}")
    for text, *views in done.get("views", ()):
        line("\n    ".join([text, *views[:4]]))
