"""Speed, memory and quality on one GPU. It needs neither Ray nor MLflow.

    python benchmarks/gpu.py [loss] [images] [graphs] [quality]

With `--rehearse` it goes through every part on the CPU, at sizes that mean nothing, and keeps no
result.
"""

import json
import statistics
import sys
from pathlib import Path

import torch

import contraray
import graph_speed
import harness
from contraray.evaluation.evaluate import evaluate
from contraray.machine import cores
from harness import data, fit

REHEARSAL = "--rehearse" in sys.argv
DEVICE = "cpu" if REHEARSAL else "cuda"
RESNET = {"encoder.name": "resnet18", "encoder.head": [512, 128], "train.batch_size": 512}
RESNET |= {"cluster.device": DEVICE, "train.precision": "bf16"}
SIMCLR = {"train.optimizer": "sgd", "objective.temperature": 0.5, "train.epochs": 200}
SIMCLR |= {"evaluation.neighbours": 200, "train.log_steps": 100}
if REHEARSAL:
    RESNET |= {"train.batch_size": 4, "evaluation.max_train": 50, "evaluation.max_test": 20}
    SIMCLR |= {"train.max_steps": 2}


def loss():
    from lightly.loss import NTXentLoss

    def seconds(function, pairs):
        a, b = (torch.randn(pairs, 128, device=DEVICE, requires_grad=True) for _ in range(2))
        return harness.seconds(lambda: function(a, b).backward() or a.grad[0, 0].item())

    pairs, most = (64, 128) if REHEARSAL else (32_768, 262_144)
    ours, theirs = seconds(contraray.info_nce, pairs), seconds(NTXentLoss(0.1), pairs)
    yield {"pairs": pairs, "ms": 1000 * ours, "lightly_ms": 1000 * theirs, "ratio": theirs / ours}
    if not REHEARSAL:
        torch.cuda.reset_peak_memory_stats()
    ms = 1000 * seconds(contraray.info_nce, most)
    yield {"pairs": most, "ms": ms, "peak_gib": torch.cuda.max_memory_allocated() / 2**30}


def images():
    warmup, steps = (1, 1) if REHEARSAL else (100, 300)
    peer = {"settings": RESNET, "warmup": warmup, "steps": steps, "data": "cifar10", "tuned": True}
    script = Path(__file__).with_name("peer.py")
    theirs = max(
        harness.run(script, json.dumps(peer | {"workers": workers, "threads": 1}))
        for workers in {max(1, cores() - 2), cores()}
    )
    for mode in [None] if REHEARSAL else [None, "default", "reduce-overhead"]:
        lengths = {"train.max_steps": warmup + steps, "train.log_steps": warmup}
        history = fit(data("cifar10"), "simclr", RESNET | lengths | {"train.compile": mode})[
            2
        ].history
        ours = graph_speed.timed(history, warmup)
        waiting = statistics.fmean(r["data_wait_share"] for r in history if r["step"] > warmup)
        speeds = {"a_second": ours, "lightly_a_second": theirs, "ratio": ours / theirs}
        yield {"compile": mode, **speeds, "data_wait_share": waiting}


def graphs():
    import graph_peer

    for name in ("NCI1", "Cora" if REHEARSAL else "PubMed"):
        folder, recipe, settings, *_ = graph_speed.CASES[name]
        source, (warmup, steps) = data(folder) / name, (1, 1) if REHEARSAL else (50, 200)
        lengths = {"train.max_steps": warmup + steps, "train.log_steps": warmup}
        job, _, progress = fit(source, recipe, settings | lengths | {"cluster.device": DEVICE})
        ours = job.config.train.batch_size / graph_speed.timed(progress.history, warmup)
        ways = [{"loaders": n} for n in (0, min(4, cores()))] if recipe == "graphcl" else [{}]
        theirs = min(
            graph_peer.seconds_a_step(
                *getattr(graph_peer, recipe)(source, DEVICE, **way), warmup, steps, bf16
            )
            for way in ways
            for bf16 in (False, True)
        )
        yield {"data": name, "ms": 1000 * ours, "pyg_ms": 1000 * theirs, "ratio": theirs / ours}


def quality():
    job, model, progress = fit(data("cifar10"), "simclr", RESNET | SIMCLR)
    knn = evaluate(model, job.shards, job.config).metrics["knn"]
    yield {"data": "cifar10", "steps": progress.step, "seconds": progress.seconds, "knn": 100 * knn}


if __name__ == "__main__":
    if not (REHEARSAL or torch.cuda.is_available()):
        sys.exit("There is no GPU. To try the script itself, pass --rehearse.")
    parts = [each for each in (loss, images, graphs, quality) if each.__name__ in sys.argv]
    for part in parts or (loss, images, graphs, quality):
        print(*part()) if REHEARSAL else harness.record(f"gpu_{part.__name__}", part())
