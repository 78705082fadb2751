"""Fill in the settings that depend on the machine and the data, once, before training."""

from contraray.config.loading import fill_unset, override
from contraray.config.settings import Cluster, Config
from contraray.contrast.negatives.bank import bank_bytes
from contraray.contrast.rows import Space
from contraray.errors import InputError
from contraray.machine import Machine
from contraray.modalities import feed_for
from contraray.modalities.protocols import Preprocessing
from contraray.towers import first_tower, untrained_towers

DEFAULT_SAMPLES = 600_000
_CORES_PER_CPU_WORKER = 8
_FEWEST_ROWS_PER_WORKER = 2
"""BatchNorm needs two."""
_BANK_COPIES = 4
"""Writing a checkpoint holds three more copies of a bank for a moment."""
_WEIGHT_DECAY = {"adamw": 0.05, "sgd": 5e-4, "lars": 1e-6}


def resolve(
    config: Config,
    records: int,
    preprocessing: Preprocessing,
    machines: list[Machine],
    in_process: bool,
    data: str = "The data",
) -> Config:
    """Resolving a resolved config changes nothing, and checks again that it fits."""
    batch_size = min(config.train.batch_size, max(2, records))
    config = override(config, {"train.batch_size": batch_size})
    config = feed_for(config.modality, preprocessing).settle(config, records)
    config = fill_unset(config, {"objective.temperature": 0.2, "encoder.head": [256, 128]})
    config = fit_to_data(fit_to_machines(config, machines, in_process), records, data)
    width = first_tower(untrained_towers(config, preprocessing)).projection_width
    check_bank_fits(config, Space(records, width), machines)
    return config


def device_for(cluster: Cluster, machines: list[Machine]) -> str:
    return cluster.device or ("cuda" if any(m.gpus for m in machines) else "cpu")


def room_for_workers(cluster: Cluster, machines: list[Machine]) -> int:
    return _count_worker_slots(machines, device_for(cluster, machines), cluster.threads or 1)


def _count_worker_slots(machines: list[Machine], device: str, threads: int) -> int:
    """A worker reserves `threads` CPUs and, on `cuda`, one GPU of the same machine."""
    if device == "cuda":
        return sum(min(m.gpus, m.cores // threads) for m in machines)
    return sum(m.cores // threads for m in machines)


def describe_idle_gpus(cluster: Cluster, machines: list[Machine]) -> list[str]:
    """Return a warning for each reason that the requested `cluster` can't use some GPUs."""
    if cluster.device == "cpu":
        return []
    errors = sorted({m.gpu_error for m in machines if m.gpu_error})
    warnings = [f"A machine's GPUs can't be used: {error}" for error in errors]
    gpu_count, threads = sum(m.gpus for m in machines), cluster.threads or 1
    slot_count = _count_worker_slots(machines, "cuda", threads)
    if slot_count < min(gpu_count, cluster.workers or gpu_count):
        warnings.append(
            f"Only {slot_count} of {gpu_count} GPUs can be used: each worker needs {threads} "
            "CPU(s) on its GPU's machine, and each cluster node keeps 1 CPU for data tasks."
        )
    return warnings


def fit_to_machines(config: Config, machines: list[Machine], in_process: bool) -> Config:
    """Choose the device, the workers and the precision, or refuse what can never be placed."""
    asked = config.cluster
    device = device_for(asked, machines)
    usable = [m for m in machines if (m.gpus if device == "cuda" else m.cores)]
    gpu_hints = "".join(f"\n{warning}" for warning in describe_idle_gpus(asked, machines))
    if not usable:
        hint = "" if device == "cuda" else " A node needs a CPU for data, and one for a worker."
        raise InputError(
            f"cluster.device is {device}, and there is no such device.{hint}{gpu_hints}"
        )
    if in_process and (asked.workers or 1) > 1:
        raise InputError(f"--in-process is one worker, and cluster.workers is {asked.workers}.")
    most = room_for_workers(asked, usable)
    by_cores = sum(max(1, m.cores // _CORES_PER_CPU_WORKER) for m in usable)
    usual = most if device == "cuda" else min(most, by_cores)
    batch_allows = min(config.train.lanes, config.train.batch_size // _FEWEST_ROWS_PER_WORKER)
    workers = 1 if in_process else asked.workers or max(1, min(usual, batch_allows))
    if (asked.min_workers or workers) > most:
        unit = f"{asked.threads or 1} core(s){' and 1 GPU' if device == 'cuda' else ''}"
        raise InputError(
            f"There is room for {most} workers of {unit} each, and not for {workers}.\n"
            "Lower cluster.workers, or set cluster.min_workers to start with as many as fit."
            f"{gpu_hints}"
        )

    threads = max(m.cores for m in usable) or 1
    while threads > 1 and _count_worker_slots(usable, device, threads) < workers:
        threads -= 1
    # An eighth of the cores, or all but two beside a GPU, are left to the data tasks.
    threads = min(threads, 2) if device == "cuda" else threads - threads // 8
    threads = asked.threads or threads
    # A task that shares a core with a worker stalls all of that worker's threads.
    has_room = device == "cpu" and sum(m.cores for m in usable) > workers * threads
    bf16 = all(m.gpu_bf16 if device == "cuda" else m.cpu_bf16 for m in usable)
    return override(
        config,
        {
            "cluster.device": device,
            "cluster.workers": workers,
            "cluster.threads": threads,
            "cluster.views_in": asked.views_in or ("tasks" if has_room else "worker"),
            "train.precision": config.train.precision or ("bf16" if bf16 else "fp32"),
        },
    )


def fit_to_data(config: Config, records: int, data: str = "The data") -> Config:
    """Choose the batch, the length of the run and the optimiser's defaults."""
    train, workers = config.train, config.cluster.workers or 1
    batch_size = min(train.batch_size, records)
    if batch_size < _FEWEST_ROWS_PER_WORKER * workers:
        raise InputError(
            f"Each worker needs {_FEWEST_ROWS_PER_WORKER} records a step, and there are {workers} "
            f"worker(s). {data} has {records} training record(s), and a batch {batch_size}."
        )
    if workers > train.lanes:
        raise InputError(f"{workers} workers need train.lanes of at least that, not {train.lanes}.")
    epochs = train.epochs or min(200, max(10, round(DEFAULT_SAMPLES / records)))
    steps = -(-epochs * records // batch_size)
    if train.max_steps:
        steps = min(steps, train.max_steps) if train.epochs else train.max_steps
    rates = {"adamw": 0.001, "sgd": 0.06 * batch_size / 256, "lars": 1.2 * batch_size / 256}
    sizes = {
        "train.batch_size": batch_size,
        "train.lanes": min(train.lanes, batch_size // _FEWEST_ROWS_PER_WORKER),
        "train.max_steps": steps,
    }
    defaults = {
        "train.lr": rates[train.optimizer],
        "train.weight_decay": _WEIGHT_DECAY[train.optimizer],
        "train.check_steps": max(100, records // batch_size),
    }
    return fill_unset(override(config, sizes), defaults)


def check_bank_fits(config: Config, space: Space, machines: list[Machine]) -> None:
    if config.negatives.kind != "bank":
        return
    size, on_gpu = bank_bytes(space), config.cluster.device == "cuda"
    usable = [m for m in machines if (m.gpus if on_gpu else m.cores)]
    neighbours = 0 if on_gpu else -(-(config.cluster.workers or 1) // len(usable)) - 1
    room = min(m.memory for m in usable) // (_BANK_COPIES + neighbours)
    if on_gpu:
        room = min(room, *(m.gpu_memory // 2 for m in usable))
    if size > room:
        raise InputError(
            f"A bank of {space.records:,} records needs {size / 2**30:.1f} GiB on each worker, "
            f"and there is room for {room / 2**30:.1f}.\nUse a queue, whose size doesn't depend "
            "on the data: --recipe moco, or --set negatives.kind=queue"
        )
