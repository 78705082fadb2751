"""A search in MLflow: a parent run, and a child for each trial.

A child is made whole when its trial ends, so that none is left running whatever kills the search.
"""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from mlflow.entities import Metric, Param

from contraray.config.settings import Config
from contraray.errors import UnpublishedError
from contraray.registry.models import check_name_is_for
from contraray.registry.store import OUTAGES, connect, described, reaching
from contraray.registry.tracking import TrackedRun


class TrackedSearch:
    OUTAGES = OUTAGES

    def __init__(self, name: str, config: Config, key: str) -> None:
        with reaching():
            self.name, client, title = name, connect(), f"{name} search"
            check_name_is_for(client, name)
            self.run = TrackedRun.found_or_made(client, key, title, config, {}, reopen=True)
            self.id, self.experiment = self.run.id, client.get_run(self.run.id).info.experiment_id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.run.end(
                "FINISHED" if not kind else "KILLED" if kind is KeyboardInterrupt else "FAILED"
            )
        except OUTAGES as outage:
            error = error or outage
        if isinstance(error, OUTAGES):
            raise UnpublishedError(
                f"The trials are saved, but MLflow failed: {described(error)}\n"
                "Run the same command again to publish them."
            ) from error

    def add_trial(
        self,
        number: int,
        settings: Mapping[str, Any],
        scores: Mapping[int, float],
        status: str,
        error: str | None,
    ) -> str:
        client, now = self.run.client, int(time.time() * 1000)
        tags = {"mlflow.parentRunId": self.id, "trial": str(number)}
        query = " AND ".join(f"tags.`{name}` = '{value}'" for name, value in tags.items())
        outcome = {"outcome": status} | ({"error": error[:2000]} if error else {})
        earlier = client.search_runs([self.experiment], query)  # A kill may have cut this short.
        name = f"{self.name} trial {number}"
        run = (
            earlier[0]
            if earlier
            else client.create_run(self.experiment, None, tags | outcome, name)
        )
        client.log_batch(
            run.info.run_id,
            metrics=[Metric("score", score, now, rung) for rung, score in scores.items()],
            params=[Param(key, json.dumps(value)) for key, value in settings.items()],
        )
        client.set_terminated(run.info.run_id, "FAILED" if error else "FINISHED")
        return run.info.run_id

    def finish(self, files: Path, score: float, model_uri: str) -> None:
        self.run.attach(files)
        self.run.tag("model", model_uri)
        self.run.log({"best_score": score}, 0)
