"""The default recipe on the official test splits, each run on one core."""

from concurrent.futures import ThreadPoolExecutor

import harness
from contraray.machine import cores

RUNS = {
    "cifar10": {"train.epochs": 34, "evaluation.neighbours": 200},
    "mnist": {},
    "fashion-mnist": {},
}


def row(name):
    result = harness.pretrain_on_one_core(harness.data(name), RUNS[name])
    scores = {
        key: value * (1 if "similarity" in key else 100)
        for key, value in result["metrics"].items()
        if key.startswith(("knn", "linear")) or "similarity" in key
    }
    return {"data": name, "steps": result["steps"], "seconds": result["train_seconds"], **scores}


if __name__ == "__main__":
    with ThreadPoolExecutor(cores()) as pool:
        harness.record("quality", pool.map(row, RUNS))
