"""One MLflow run: its params, its live metrics and its files."""

import json
import time
from collections.abc import Mapping
from pathlib import Path

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param

from contraray.config.loading import flatten
from contraray.config.settings import Config
from contraray.randomness import seed_for
from contraray.registry.store import experiment_id


class TrackedRun:
    """Metrics are written in batches, since each write is a transaction."""

    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client, self.id = client, run_id
        self._pending: list[Metric] = []
        # A resumed run takes again the steps since its checkpoint.
        self._logged = {metric.step for metric in client.get_metric_history(run_id, "lr")}

    @staticmethod
    def reopened(client: MlflowClient, run_id: str) -> "TrackedRun":
        client.update_run(run_id, "RUNNING")
        return TrackedRun(client, run_id)

    @staticmethod
    def found_or_made(
        client: MlflowClient,
        owner: str,
        name: str,
        config: Config,
        tags: Mapping[str, str],
        reopen: bool = False,
    ) -> "TrackedRun":
        """A new run, unless a kill left one open for this owner; with `reopen`, any of its own."""
        experiment, key = experiment_id(client, config.mlflow.experiment), str(seed_for(owner))
        settings = json.dumps(config.without_search().model_dump(mode="json"), sort_keys=True)
        tags = {**tags, "owner": key, "settings": str(seed_for(settings))}
        left_open = f" AND status = 'RUNNING' AND tags.settings = '{tags['settings']}'"
        found = client.search_runs([experiment], f"tags.owner = '{key}'" + left_open * (not reopen))
        run = found[0] if found else client.create_run(experiment, tags=tags, run_name=name)
        params = [
            Param(key, value if isinstance(value, str) else json.dumps(value))
            for key, value in flatten(config.model_dump(mode="json")).items()
            if key not in run.data.params  # A kill may have come before some, or all.
        ]
        client.log_batch(run.info.run_id, params=params)
        return TrackedRun.reopened(client, run.info.run_id)

    def log_step(self, metrics: Mapping[str, float]) -> None:
        step = int(metrics["step"])
        if step not in self._logged:
            self._logged.add(step)
            self.log({name: value for name, value in metrics.items() if name != "step"}, step)

    def log(self, metrics: Mapping[str, float], step: int) -> None:
        now = int(time.time() * 1000)
        self._pending += [Metric(name, value, now, step) for name, value in metrics.items()]

    def flush(self) -> None:
        if self._pending:
            self.client.log_batch(self.id, metrics=self._pending)
            self._pending = []

    def attach(self, folder: Path) -> None:
        self.client.log_artifacts(self.id, str(folder))

    def tag(self, name: str, value: str) -> None:
        self.client.set_tag(self.id, name, value)

    def end(self, status: str, tags: Mapping[str, str] | None = None) -> None:
        for name, value in (tags or {}).items():
            self.tag(name, value)
        self.flush()
        self.client.set_terminated(self.id, status)


def finish_if_running(client: MlflowClient, run_id: str) -> None:
    if client.get_run(run_id).info.status == "RUNNING":
        client.set_terminated(run_id, "FINISHED")


def run_exists(client: MlflowClient, run_id: str) -> bool:
    try:
        return client.get_run(run_id).info.lifecycle_stage == "active"
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return False
