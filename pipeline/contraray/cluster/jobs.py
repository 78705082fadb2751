"""The Ray Jobs API: running a contraray command on a cluster, and following it."""

import contextlib
import logging
import os
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ray.job_submission import JobStatus, JobSubmissionClient

from contraray.environment import variables
from contraray.errors import InputError

_POLL_SECONDS = 1.0
_STOP_SECONDS = "120"
"""Ray would kill a stopped job after 3, before it has saved its checkpoint."""


class Jobs:
    def __init__(self, address: str) -> None:
        """The token is `RAY_AUTH_TOKEN`, or wherever else Ray looks for one."""
        if not address.startswith(("http://", "https://")):
            raise InputError(f"--address is the dashboard's URL, such as http://{address}.")
        for name in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
            logging.getLogger(name).setLevel(logging.WARNING)
        token = os.environ.get("RAY_AUTH_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else None
        # Left set, RAY_ADDRESS would take the place of the address that was asked for.
        with _plain_errors(), variables({"RAY_API_SERVER_ADDRESS": address}):
            self.client = JobSubmissionClient(address, headers=headers)

    def submit(
        self, arguments: Sequence[str], folder: Path, environment: Mapping[str, Any], kind: str
    ) -> str:
        """`folder` becomes the job's working folder, on every node's import path."""
        own = {"RAY_JOB_STOP_WAIT_TIME_S": _STOP_SECONDS}
        settings = own | {"PYTHONUNBUFFERED": "1"} | dict(environment.get("env_vars", {}))
        with _plain_errors():
            return self.client.submit_job(
                entrypoint=shlex.join(["exec", "python", "-m", "contraray", *arguments]),
                runtime_env={**environment, "working_dir": str(folder), "env_vars": settings},
                metadata={"contraray": kind},
            )

    def describe(self, job: str) -> dict[str, Any]:
        with _plain_errors():
            return _described(self.client.get_job_info(job))

    def all(self) -> list[dict[str, Any]]:
        with _plain_errors():
            jobs = [j for j in self.client.list_jobs() if (j.metadata or {}).get("contraray")]
        ran = [job for job in jobs if job.metadata["contraray"] != "check"]
        return [_described(job) for job in sorted(ran, key=lambda job: job.start_time or 0)]

    def logs(self, job: str) -> str:
        with _plain_errors():
            return self.client.get_job_logs(job)

    def follow(self, job: str) -> Iterator[str]:
        """Its log, a line at a time, until it ends."""
        shown, has_ended = 0, False
        while not has_ended:
            time.sleep(_POLL_SECONDS)
            has_ended = self.describe(job)["exit_code"] is not None
            lines = self.logs(job).split("\n")[:-1]
            yield from lines[shown:]
            shown = max(shown, len(lines))

    def stop(self, job: str) -> None:
        with _plain_errors():
            self.client.stop_job(job)


def _described(job: Any) -> dict[str, Any]:
    """Ray gives a stopped job the exit code 0."""
    codes = {JobStatus.SUCCEEDED: 0, JobStatus.STOPPED: 130}
    failed = job.driver_exit_code if job.driver_exit_code in (2, 130) else 1
    return {
        "id": job.submission_id,
        "status": str(job.status).lower(),
        "exit_code": codes.get(job.status, failed) if job.status.is_terminal() else None,
        "command": job.entrypoint.removeprefix("exec python -m "),
        "message": (job.message or "").partition("\n")[0],
    }


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    from ray.exceptions import AuthenticationError

    try:
        yield
    except AuthenticationError as error:
        raise InputError("The cluster refused the token. Set RAY_AUTH_TOKEN to its own.") from error
    except (ConnectionError, RuntimeError) as error:
        cause = str(error).strip().splitlines()[-1]
        raise InputError(f"The cluster's job server: {cause}") from error
