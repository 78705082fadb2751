"""A step of GraphCL and of GRACE, against a plain PyG loop with the same model and views.

Each side runs in a fresh process, in fp32 and in bf16 for the peer, which keeps the faster. Memory
is the peak less what the process held once its libraries and data were loaded.
"""

import json
import resource
import statistics
import sys

import psutil

from contraray.training.loop import Unwatched
from harness import data, history, job_for, pretrain, record, run

GRAPHCL = {
    "graph.degrees": False,
    "graph.views": {"drop_nodes": 0.2, "drop_edges": 0.2, "subgraph": 0, "combine": "all"},
}
GRACE = {"train.batch_size": 20_000}
CASES = {  # The data, the recipe, its settings, and the steps to skip and to time.
    "NCI1": ("tudataset", "graphcl", GRAPHCL, 50, 400),
    "PROTEINS": ("tudataset", "graphcl", GRAPHCL, 50, 400),
    "Cora": ("planetoid", "grace", GRACE, 10, 40),
    "PubMed": ("planetoid", "grace", GRACE, 1, 2),
}


def settings_of(name):
    _, _, settings, warmup, steps = CASES[name]
    return settings | {"train.max_steps": warmup + steps, "train.log_steps": max(10, warmup)}


def timed(history, warmup):
    rows = [row for row in history if row["step"] > warmup]
    return statistics.harmonic_mean(row["samples_per_second"] for row in rows)


def measure(name, side):
    folder, recipe, _, warmup, steps = CASES[name]
    if side == "ours":
        job = job_for(data(folder) / name, recipe, settings_of(name))
        job.method()
        before = psutil.Process().memory_info().rss
        job.run(Unwatched())
        speed = timed(job.checkpoints.latest().progress.history, warmup)
        seconds = job.config.train.batch_size / speed
    else:
        import graph_peer

        model, losses = getattr(graph_peer, recipe)(data(folder) / name)
        before = psutil.Process().memory_info().rss
        seconds = graph_peer.seconds_a_step(model, losses, warmup, steps, side == "bf16")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"ms": 1000 * seconds, "mib": (peak - before) / 2**20}


def rows(names):
    for name in names:
        found = {side: run(__file__, name, side) for side in ("fp32", "ours", "bf16")}
        ours, best = found.pop("ours"), min(found, key=lambda side: found[side]["ms"])
        row = {"data": name, "ms": ours["ms"], "mib": ours["mib"], "peer_precision": best}
        row |= {f"peer_{side}_{key}": x for side, each in found.items() for key, x in each.items()}
        row["ratio"] = found[best]["ms"] / ours["ms"]
        folder, recipe, _, warmup, _ = CASES[name]
        if recipe == "graphcl":
            flat = {k: json.dumps(v) for k, v in settings_of(name).items()}
            result = pretrain(data(folder) / name, flat, "--recipe", recipe)
            row["ray_ms"] = 1000 * 128 / timed(history(result), warmup)
        yield row


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(*sys.argv[1:])))
    else:
        record("graph_speed", rows(CASES))
