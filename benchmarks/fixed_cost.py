"""A whole one-step `pretrain`, in an empty home, against a TorchTrainer job that does nothing."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import harness

ROUNDS = 3
DO_NOTHING = """
import ray.data, ray.train
from ray.train.torch import TorchTrainer

def work():
    next(iter(ray.train.get_dataset_shard("train").iter_batches()))

scaling = ray.train.ScalingConfig(num_workers=1)
TorchTrainer(work, scaling_config=scaling, datasets={"train": ray.data.range(100)}).fit()
ray.shutdown()
print("{}")
"""


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def rows():
    ours, theirs = [], []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as home:
            digits, file = load_digits(), Path(home, "digits.npz")
            np.savez(file, images=digits.images / 16, labels=digits.target)
            ours.append(
                seconds(
                    harness.pretrain, file, {"train.max_steps": 1}, env={"CONTRARAY_HOME": home}
                )
            )
            # With this file in its HOME, Ray doesn't wait on cloud metadata addresses.
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            private = {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0"}
            theirs.append(seconds(harness.run, "-c", DO_NOTHING, env=private))
    pretrain, nothing = statistics.median(ours), statistics.median(theirs)
    yield {"pretrain": pretrain, "do-nothing TorchTrainer": nothing, "ratio": pretrain / nothing}


if __name__ == "__main__":
    harness.record("fixed_cost", rows())
