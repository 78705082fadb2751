"""What `pretrain` would do, with nothing started or prepared."""

from typing import Any

from contraray.config.settings import Config
from contraray.data.prepare import cached
from contraray.environment import embedded_store, tracking_uri
from contraray.modalities import check_settings, reader_for
from contraray.reading.sources import names_of
from contraray.storage import scratch_folder, storage_root
from contraray.training.resolve import resolve
from contraray.workflows.prepare import Data, open_sources, sample
from contraray.workflows.runtime import open_runtime

_SAMPLE = 64


def dry_run(data: Data, config: Config, in_process: bool = False) -> dict[str, Any]:
    """Until the data is prepared, its size and what follows from that come from a sample."""
    check_settings(config)
    sources = open_sources(data, config)
    if shards := cached(sources, config):
        records, size = shards.count("train"), shards.manifest.bytes
        preprocessing = shards.manifest.preprocessing
    else:
        reader = reader_for(config)
        with scratch_folder() as folder:
            few, parts = sample(sources, config, _SAMPLE, folder)
            preprocessing = reader.fit([reader.summarise(few)], folder)
        total = sum(part.size for part in parts)
        records = sum(part.size for part in parts if part.split in (None, "train"))
        if records in (0, total):
            records = round(total * (1 - reader.holdout(total)))
        size = few.nbytes * total // len(few)
    if tracking_uri() != embedded_store():
        from contraray.registry.store import check_store

        check_store()
    with open_runtime(in_process) as runtime:
        machines = runtime.machines(config.cluster)
        runtime.check(storage_root(config.storage.uri), sources)
        resolved = resolve(config, records, preprocessing, machines, in_process, names_of(sources))
    cluster = resolved.cluster
    assert cluster.workers and cluster.threads
    return {
        "config": resolved.model_dump(mode="json"),
        "resources": {
            "workers": cluster.workers,
            "cpus": cluster.workers * cluster.threads,
            "gpus": cluster.workers if cluster.device == "cuda" else 0,
        },
        "cache": {"prepared": shards is not None, "bytes": size, "train_records": records},
    }
