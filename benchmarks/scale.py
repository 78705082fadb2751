"""Peak memory of whole commands on large generated data, above that of an idle embedded Ray.

Memory is the proportional set size of every process that the command starts, mapped files and
Ray's object store included, sampled twice a second.
"""

import sys

import numpy as np

from contraray.environment import home
from generated import lines, one_graph, small_graphs
from harness import record, watched

MILLION = 1_000_000
IDLE_RAY = """
import pathlib, sys, time
from contraray.cluster import connection
with connection.embedded(3, pathlib.Path(sys.argv[1])):
    time.sleep(5)
"""


CASES = {  # What makes the data, then the flags of each run on it.
    "nodes": (
        one_graph,
        MILLION,
        {
            "default": ["--set=train.epochs=2"],
            "grace": ["--recipe=grace", "--set=train.max_steps=50"],
        },
    ),
    "graphs": (
        small_graphs,
        MILLION,
        {"graphcl": ["--recipe=graphcl", "--set=train.max_steps=2000"]},
    ),
    "lines": (lines, 5 * MILLION, {"default": ["--set=train.max_steps=2000"]}),
}


def rows(name):
    make, count, runs = CASES[name]
    (folder := home() / name).mkdir(parents=True)
    make(folder, count, np.random.default_rng(0))
    idle = watched("-c", IDLE_RAY, home() / "idle.log")[1]
    for recipe, flags in runs.items():
        commands = {"pretrain": [folder, "--name", name, "--set=cluster.threads=1", *flags]}
        if name != "lines":
            commands["embed"] = [name, folder, "--output", home() / "embeddings.parquet"]
        for command, arguments in commands.items():
            peak = watched("-m", "contraray", command, *arguments)[1]
            row = {"recipe": recipe, "command": command}
            yield row | {"peak_gib": peak, "above_idle_gib": peak - idle}


if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        record(f"scale_{case}", rows(case))
