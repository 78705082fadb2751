"""From the last checkpoint to a registered encoder, its embeddings and its report."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from contraray.config.loading import to_yaml
from contraray.data.embeddings import RECORDS_PER_ROW_GROUP, Origin, embedding_table, write_tables
from contraray.data.shards import SPLITS
from contraray.environment import home
from contraray.evaluation import report
from contraray.evaluation.evaluate import evaluate
from contraray.evaluation.evidence import Evidence
from contraray.evaluation.health import judge
from contraray.registry.models import register, tag_version
from contraray.registry.tracking import TrackedRun
from contraray.storage import Location
from contraray.training.job import Job
from contraray.workflows.champion import contend
from contraray.workflows.console import say
from contraray.workflows.result import Result
from contraray.workflows.runs import Run
from contraray.workflows.runtime import Runtime


def publish(
    run: Run,
    job: Job,
    tracked: TrackedRun,
    ignored: list[str],
    fingerprints: Sequence[str],
    runtime: Runtime,
) -> Result:
    """The weights go first, so that a failure in what follows can't cost them."""
    config, shards, checkpoint = job.config, job.shards, job.checkpoints.latest()
    assert checkpoint is not None
    progress, model = checkpoint.progress, job.model(checkpoint, "cpu")
    for row in progress.history:  # Any that an outage or a kill kept from MLflow.
        tracked.log_step(row)
    version = register(tracked, run.name, model)
    uri = f"models:/{run.name}/{version}"

    say("Evaluating")
    evidence = runtime.call_on_device(partial(_evaluate_checkpoint, job), config.cluster)
    verdict = judge(evidence, progress.history)
    skipped = shards.skipped()
    facts = {
        "encoder": f"{config.encoder.name}, {model.tower.width} wide",
        "method": f"{config.objective.kind}, {config.negatives.kind} negatives",
        "records": f"{shards.count('train'):,}",
        "steps": f"{progress.step:,}",
        "training": f"{progress.seconds:,.0f} s",
    }
    stopped_at = progress.step if progress.stopped_early else None
    title, yaml = f"{run.name}/{version}", to_yaml(config)
    page = report.render(
        title, facts, evidence, verdict, progress.history, stopped_at, skipped, yaml
    )
    report_file = Location.of(home() / "reports" / f"{run.name}-{version}-{tracked.id[:6]}.html")
    report_file.write(page.encode())

    with tempfile.TemporaryDirectory() as scratch:
        folder = Location.of(scratch)
        (folder / "report.html").write(page.encode())
        (folder / "config.yaml").write(yaml.encode())
        unread = [{"id": file, "reason": "a file of another kind"} for file in ignored]
        (folder / "skipped.json").write_json(skipped + unread)
        published = _write_embeddings(folder / "embeddings.parquet", evidence, model.origin(uri))
        tracked.attach(Path(scratch))
    embeddings = f"runs:/{tracked.id}/embeddings.parquet"
    tags = {"embeddings": embeddings, "data_fingerprint": run.data, "health": verdict.health}
    tags |= {"parent": ", ".join(config.parents)} if config.parents else {}
    tag_version(tracked.client, run.name, version, tags)
    tracked.tag("health", verdict.health)
    tracked.log(evidence.metrics, progress.step)
    tracked.flush()

    notes = [*verdict.notes, *model.tower.modality.caveats]
    if verdict.health == "ok" and (
        contest := contend(run.name, version, job, fingerprints, runtime)
    ):
        notes.append(contest)
    if published < sum(map(shards.count, SPLITS)):
        notes.append(
            f"The published embeddings are a sample of {published:,}. For all of them: "
            f"contraray embed {title} DATA --output embeddings.parquet"
        )
    result = Result(
        metrics=evidence.metrics,
        table=evidence.table,
        health=verdict.health,
        notes=notes,
        skipped=len(skipped),
        model_uri=uri,
        run_id=tracked.id,
        steps=progress.step,
        samples=progress.step * config.train.batch_size,
        train_seconds=progress.seconds,
        final_loss=progress.loss,
        stopped_early=progress.stopped_early,
        report=str(report_file),
        embeddings=embeddings,
        checkpoint=str(job.checkpoints.file(progress.step)),
    )
    run.result.write_json(result.model_dump())
    return result


def _evaluate_checkpoint(job: Job, device: str) -> Evidence:
    return evaluate(job.load_latest_model(device), job.shards, job.config)


def _write_embeddings(file: Location, evidence: Evidence, origin: Origin) -> int:
    """In the input's order, with each record's split. Returns how many there are."""
    splits = evidence.features
    records = pa.concat_tables(
        each.records.drop_columns("split").append_column("split", pa.repeat(name, len(each)))
        for name, each in splits.items()
    )
    vectors = torch.cat([each.vectors["trained"] for each in splits.values()]).numpy()
    order = records["order"].to_numpy().argsort()

    def table(rows: NDArray[np.int64]) -> pa.Table:
        own = records.take(rows)
        return embedding_table(own, vectors[rows], origin).append_column("split", own["split"])

    runs = np.split(order, range(RECORDS_PER_ROW_GROUP, len(order), RECORDS_PER_ROW_GROUP))
    return write_tables(file, table(order[:1]).schema, map(table, runs))
