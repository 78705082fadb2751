"""Images a second, after warm-up, on Fashion-MNIST: contraray against lightly."""

import json
import statistics
from pathlib import Path

import harness
from contraray.machine import Machine, cores

QUICK_EVALUATION = {"evaluation.max_train": 100, "evaluation.max_test": 100}
ENCODERS = {
    # Ray's stream is at its slowest once its prefetch buffer is full, so the run must outlast that.
    "small-cnn": {"batch": 256, "warmup": 100, "steps": 800, "rounds": 2},
    "resnet18": {"batch": 64, "warmup": 10, "steps": 10, "rounds": 1},
}


def ours(settings, warmup, steps, *flags):
    lengths = {"train.max_steps": warmup + steps, "train.log_steps": min(warmup, 10)}
    result = harness.pretrain(
        harness.data("fashion-mnist"), settings | lengths | QUICK_EVALUATION, *flags
    )
    laps = [row["samples_per_second"] for row in harness.history(result) if row["step"] > warmup]
    return statistics.harmonic_mean(laps)


def theirs(settings, warmup, steps, **how):
    job = {"settings": settings, "warmup": warmup, "steps": steps, **how}
    return harness.run(Path(__file__).with_name("peer.py"), json.dumps(job))


def row(encoder, batch, warmup, steps, rounds):
    precision = "bf16" if Machine.local().cpu_bf16 else "fp32"
    settings = {"encoder.name": encoder, "train.precision": precision, "train.batch_size": batch}
    short_run = settings, max(3, warmup // 5), max(6, steps // 12)
    splits = [(0, cores()), (1, cores() - 1), (cores(), cores() // 2), (cores(), cores())]
    tuned = {
        f"lightly tuned, {workers} loaders, {threads} threads": theirs(
            *short_run, tuned=True, workers=workers, threads=threads
        )
        for workers, threads in splits
        if encoder == "small-cnn" or threads == cores()
    }
    documented = theirs(*short_run, tuned=False, workers=8, threads=None)
    # A virtual machine's speed drifts from minute to minute, so the two take turns.
    turns = [
        (ours(settings, warmup, steps, "--in-process"), ours(settings, warmup, steps))
        for _ in range(rounds)
    ]
    in_process, on_ray = map(statistics.median, zip(*turns, strict=True))
    return {
        "encoder": encoder,
        "lightly as documented": documented,
        **tuned,
        "turns": [[round(speed) for speed in turn] for turn in turns],
        "in process": in_process,
        "through Ray": on_ray,
        "Ray / documented": on_ray / documented,
        "Ray / tuned": on_ray / max(tuned.values()),
        "Ray / in process": on_ray / in_process,
    }


if __name__ == "__main__":
    harness.shards_of("fashion-mnist")
    harness.record("training_speed", (row(name, **size) for name, size in ENCODERS.items()))
