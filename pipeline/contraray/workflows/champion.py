"""Whether a new version takes the `champion` alias."""

from collections.abc import Sequence
from functools import partial

from contraray.environment import embedded_store
from contraray.errors import InputError
from contraray.evaluation.validation import can_validate, validation_score
from contraray.model import Model
from contraray.registry.store import connect, registry_uri
from contraray.registry.versions import champion_of, promote
from contraray.search.trials import score_checkpoint
from contraray.storage import Location
from contraray.training.job import Job
from contraray.workflows.load import load
from contraray.workflows.runtime import Runtime


def contend(
    name: str, version: str, job: Job, fingerprints: Sequence[str], runtime: Runtime
) -> str | None:
    """For a healthy version. Production may follow a remote registry's alias, so that one stays.

    Both versions are scored now, on the same records with the same settings. Returns what came of
    it, in words, if there was a contest.
    """
    if registry_uri() != embedded_store():
        return None
    holder = champion_of(connect(), name)
    if holder is None or str(holder.version) == version:
        promote(f"{name}/{version}")
        return None
    title = f"{name}/{holder.version}"
    stays = f"{title} stays the champion"
    how = f"To change that: contraray models promote {name}/{version}"
    if holder.tags.get("data_fingerprint") not in fingerprints:
        return f"{stays}, since its data differs. {how}"
    if not can_validate(job.shards, job.config):
        return f"{stays}, since no validation data was set aside. {how}"
    try:
        rival = load(f"models:/{title}", "cpu")[0]
    except InputError as error:
        return f"{stays}, and can't be loaded to compare: {error}"
    rival_directory = job.checkpoints.folder.parent / "champion"  # Every node can read it there.
    rival.save(rival_directory)
    try:
        measure, own, theirs = runtime.call_on_device(
            partial(_score_both_versions, job, rival_directory), job.config.cluster
        )
    finally:
        rival_directory.delete()
    if own <= theirs:
        return f"{stays}, with {theirs:.4f} against {own:.4f} by {measure}."
    promote(f"{name}/{version}")
    return f"It is the new champion, with {own:.4f} against {theirs:.4f} for {title} by {measure}."


def _score_both_versions(
    job: Job, rival_directory: Location, device: str
) -> tuple[str, float, float]:
    """Return the score's name, its value for `job`'s checkpoint, and its value for the rival."""
    measure, score = score_checkpoint(job, device)
    rival = Model.download(rival_directory, device)
    return measure, score, validation_score(rival, job.shards, job.config)[1]
