"""What each source of negatives and selection rule changes, on Fashion-MNIST.

The defaults follow this table, so it is scored on a held-out tenth of the training split, and
the test split stays unseen.
"""

import shutil
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor

import harness
from contraray.machine import cores

SEEDS = 3
EPOCHS = 4
METHODS = {
    "simclr": ("simclr", {}),
    "moco": ("moco", {}),
    "instdisc": ("instdisc", {}),
    "simclr + curriculum": ("simclr", {"selection.kind": "curriculum"}),
    "simclr + debias": ("simclr", {"selection.kind": "debias"}),
}


def summary(name, runs, kind=""):
    row = {"method": name}
    for probe in ("knn", "linear"):
        scores = [100 * run["metrics"][probe + kind] for run in runs]
        row |= {probe: statistics.mean(scores), f"{probe} deviation": statistics.stdev(scores)}
    return row


def rows(folder, pool):
    def submit(recipe, settings, seed):
        settings = settings | {
            "train.epochs": EPOCHS,
            "train.seed": seed,
            "evaluation.max_test": 3000,
        }
        return pool.submit(harness.pretrain_on_one_core, folder, settings, "--recipe", recipe)

    jobs = {
        name: [submit(*method, seed) for seed in range(SEEDS)] for name, method in METHODS.items()
    }
    for name, futures in jobs.items():
        runs = [future.result() for future in futures]
        yield summary(name, runs)
    yield summary("untrained", runs, "_untrained")
    yield summary("raw pixels", runs, "_raw")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(cores()) as pool:
        for file in harness.data("fashion-mnist").glob("train-*"):
            shutil.copy(file, folder)
        harness.record("methods", rows(folder, pool))
