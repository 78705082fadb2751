"""`submit` and `jobs`."""

from typing import Annotated, Any

import typer

from contraray.cli import output
from contraray.cli.options import AsJson

app = typer.Typer(help="Jobs that were submitted to a cluster.", no_args_is_help=True)

Address = Annotated[
    str, typer.Option(envvar="RAY_API_SERVER_ADDRESS", help="The Ray dashboard's URL.")
]
JobId = Annotated[str, typer.Argument(help="As `submit` or `jobs list` printed it.")]


def _jobs(address: str) -> Any:
    from contraray.cluster.jobs import Jobs

    return Jobs(address)


def _show(job: dict[str, Any]) -> None:
    output.line(f"{job['id']}  {job['status']:10}{job['command']}")
    for key in ("model_uri", "output"):
        if key in (job.get("result") or {}):
            output.line(job["result"][key])


def submit(
    address: Address,
    command: Annotated[list[str], typer.Argument(help="pretrain, tune or embed, and the rest.")],
    wait: Annotated[bool, typer.Option(help="Follow the log until the job ends.")] = True,
    runtime_env: Annotated[str | None, typer.Option(help="A Ray runtime environment file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run a command on a cluster, and exit as it does."""
    from contraray.workflows.submit import submit

    job = output.answer(as_json, lambda: submit(address, command, wait, runtime_env), _show)
    raise typer.Exit(job["exit_code"] or 0)


@app.command("list")
def list_jobs(address: Address, as_json: AsJson = False) -> None:
    """List them, oldest first."""

    def show(found: dict[str, Any]) -> None:
        for job in found["jobs"]:
            _show(job)

    output.answer(as_json, lambda: {"jobs": _jobs(address).all()}, show)


@app.command()
def status(job: JobId, address: Address, as_json: AsJson = False) -> None:
    """Show one."""
    output.answer(as_json, lambda: _jobs(address).describe(job), _show)


@app.command()
def logs(
    job: JobId,
    address: Address,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until the job ends.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print its log."""
    if follow:
        from contraray.workflows.submit import follow as followed

        ended = output.answer(as_json, lambda: followed(_jobs(address), job), _show)
        raise typer.Exit(ended["exit_code"])
    output.answer(
        as_json, lambda: {"log": _jobs(address).logs(job)}, lambda x: output.line(x["log"])
    )


@app.command()
def stop(job: JobId, address: Address, as_json: AsJson = False) -> None:
    """Have it take a checkpoint and stop. Submitting it again resumes it."""

    def stopped() -> dict[str, Any]:
        jobs = _jobs(address)
        jobs.stop(job)
        for _ in jobs.follow(job):
            pass
        return jobs.describe(job)

    output.answer(as_json, stopped, _show)
