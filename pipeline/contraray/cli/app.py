"""The commands. Each imports its workflow when it runs, so that `--help` and typos are quick."""

import atexit
import gc
import json
import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

import contraray
from contraray.cli import cache, embeddings, jobs, labels, models, output, rerank
from contraray.cli.options import (
    AsJson,
    Data,
    DryRun,
    InProcess,
    Name,
    Recipe,
    Settings,
)
from contraray.config.loading import recipes
from contraray.environment import collect_garbage_less_often, keep_freed_memory
from contraray.errors import (
    DivergedError,
    InputError,
    UnpublishedError,
    WorkerError,
    WorkersLostError,
)
from contraray.workflows.configure import configure, configure_search
from contraray.workflows.console import say
from contraray.workflows.names import checked_name

app = typer.Typer(
    help="Contrastive pretraining: unlabelled data in, a registered and evaluated encoder out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

app.command(context_settings={"ignore_unknown_options": True})(jobs.submit)
app.add_typer(jobs.app, name="jobs")
app.add_typer(models.app, name="models")
app.add_typer(embeddings.app)
app.add_typer(labels.app)
app.add_typer(rerank.app)
app.add_typer(cache.app, name="cache")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        output.line(f"contraray {contraray.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def pretrain(
    data: Data,
    recipe: Recipe = None,
    settings: Settings = None,
    name: Name = None,
    in_process: InProcess = False,
    dry_run: DryRun = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Leave an unfinished run that differs.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Train, evaluate and register an encoder. Run it again to resume."""
    name = name and checked_name(name)
    config = configure(data, recipe, settings or ())
    if dry_run:
        from contraray.workflows.dry_run import dry_run as plan

        output.answer(as_json, lambda: plan(data, config, in_process), output.show_plan)
    else:
        from contraray.workflows.pretrain import pretrain

        output.answer(
            as_json, lambda: pretrain(data, config, name, in_process, fresh), output.show_result
        )


@app.command()
def tune(
    data: Data,
    recipe: Recipe = None,
    settings: Settings = None,
    name: Name = None,
    trials: Annotated[int | None, typer.Option(min=1, help="How many trials to run.")] = None,
    in_process: InProcess = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Search for settings, and register the winner. Run it again to resume, or to add trials."""
    name = name and checked_name(name)
    config = configure_search(
        data, recipe, [*(settings or ()), *[f"search.trials={trials}"] * bool(trials)]
    )
    from contraray.workflows.dry_run import dry_run as plan
    from contraray.workflows.tune import for_search, tune

    if dry_run:
        output.answer(as_json, lambda: plan(data, for_search(config), in_process), output.show_plan)
    else:
        output.answer(as_json, lambda: tune(data, config, name, in_process), output.show_search)


@app.command()
def prepare(
    data: Data,
    recipe: Recipe = None,
    settings: Settings = None,
    in_process: InProcess = False,
    as_json: AsJson = False,
) -> None:
    """Check, decode and cache data ahead of training."""
    config = configure(data, recipe, settings or ())
    from contraray.workflows.prepare import prepare

    output.answer(
        as_json,
        lambda: prepare(data, config, in_process),
        lambda done: output.line(f"Cached {done['bytes'] / 1e6:,.1f} MB in {done['cache']}"),
    )


@app.command()
def preview(
    data: Data,
    recipe: Recipe = None,
    settings: Settings = None,
    file: Annotated[str, typer.Option("--output", help="The PNG file to write.")] = "preview.png",
    count: Annotated[int, typer.Option(min=1, max=256, help="How many records to draw.")] = 8,
    as_json: AsJson = False,
) -> None:
    """Draw some records beside their random views."""
    config = configure(data, recipe, settings or ())
    from contraray.workflows.prepare import preview

    output.answer(
        as_json,
        lambda: preview(data, config, file, count),
        output.show_preview,
    )


@app.command("recipes")
def list_recipes(as_json: AsJson = False) -> None:
    """List the built-in recipes."""

    def show(found: dict[str, str]) -> None:
        for name, summary in found.items():
            output.line(f"{name:14}{summary}")

    output.answer(as_json, recipes, show)


@app.command()
def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 5000,
    as_json: AsJson = False,
) -> None:
    """Browse runs and models in MLflow."""
    from contraray.workflows.ui import serve, ui_url

    output.answer(
        as_json,
        lambda: {"url": ui_url(port)},
        lambda done: output.line(f"MLflow is at {done['url']}"),
    )
    sys.stdout.flush()
    serve(port)


def main() -> None:
    """Exit codes: 0 done, 2 bad input or settings, 1 any other failure, 130 interrupted."""
    keep_freed_memory()
    collect_garbage_less_often()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    atexit.register(_discard_stderr)  # Registered first, it runs after the libraries' handlers.
    try:
        app()
    except InputError as error:
        _fail(error, 2)
    except (DivergedError, OSError, UnpublishedError, WorkerError, WorkersLostError) as error:
        _fail(error, 1)
    finally:
        gc.freeze()  # Collecting torch's objects on the way out would take a second.


def _discard_stderr() -> None:
    """Triton's bindings would report the objects that `gc.freeze` keeps alive as leaks."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _fail(error: Exception, code: int) -> NoReturn:
    say("error: " + str(error).replace("\n", "\n       "))
    if "--json" in sys.argv:
        print(json.dumps({"error": str(error)}))
    sys.exit(code)
