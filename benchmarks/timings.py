"""Seconds and peak memory of every command, on a small input and on ten times a usual one.

    python benchmarks/timings.py [KIND]...

Training is cut to a few steps, so that what grows with the data is all that is left to see.
"""

import sys

import numpy as np

import generated
from contraray.environment import home
from harness import record, watched

SMALL = 500
KINDS = {  # What makes the data, and the size of a usual set.
    "image": (generated.pictures, 10_000),
    "text": (generated.labelled_lines, 20_000),
    "graph": (generated.small_graphs, 4_000),
    "node": (generated.one_graph, 20_000),
    "vector": (generated.rows, 50_000),
}
IN_PYTHON = """
import json, pathlib, sys, pandas, contraray
kind, name, folder = *sys.argv[1:3], pathlib.Path(sys.argv[3])
items = {
    "image": lambda: sorted(folder.glob("*/*.jpg")),
    "text": lambda: pandas.read_csv(folder / "lines.csv").text,
    "graph": lambda: (folder / "graphs.jsonl").read_text().splitlines(),
    "node": lambda: folder,
    "vector": lambda: pandas.read_csv(folder / "rows.csv"),
}[kind]()
contraray.load(name).embed(items)
"""


def commands(kind, name, folder):
    steps, out = "--set=train.max_steps=18", home() / "out.parquet"
    own = {
        "prepare": [folder],
        "preview": [folder, "--output", home() / "preview.png"],
        "pretrain": [folder, steps],
        "tune": [folder, steps, "--trials=3", "--name", f"{name}-tuned"],
        "embed": [name, folder, "--output", out],
        "search": [name, None, "--id", "--among", out],
        "probe": [name, folder],
        "finetune": [name, folder, steps, "--budget=10", "--seeds=1"],
        "predict": [f"{name}-finetuned", folder, "--output", out],
    }
    for command, arguments in own.items():
        if command == "search":
            arguments[1] = first_id(out)
        yield command, ["-m", "contraray", command, *arguments]
    yield "load().embed()", ["-c", IN_PYTHON, kind, name, folder]


def first_id(file):
    import pyarrow.parquet as pq

    return pq.ParquetFile(file).read_row_group(0, ["id"])["id"][0].as_py()


def of_kind(kind):
    make, usual = KINDS[kind]
    for count in (SMALL, 10 * usual):
        (folder := home() / f"{kind}-{count}").mkdir(parents=True)
        make(folder, count, np.random.default_rng(0))
        for command, arguments in commands(kind, folder.name, folder):
            seconds, gib = watched(*arguments)
            yield {"records": count, "command": command, "seconds": seconds, "gib": gib}


def of_any_size():
    model = f"vector-{SMALL}"
    for words in [
        ["recipes"],
        ["models", "list"],
        ["models", "show", model],
        ["models", "promote", model],
        ["models", "pull", model, "--output", home() / "pulled"],
        ["models", "export", model, "--output", home() / "model.onnx"],
        ["cache", "list"],
        ["cache", "clear"],
    ]:
        seconds, gib = watched("-m", "contraray", *words)
        yield {"command": " ".join(words[:2]), "seconds": seconds, "gib": gib}


if __name__ == "__main__":
    for each in sys.argv[1:] or KINDS:
        record(f"timings_{each}", of_kind(each))
        if each == "vector":
            record("timings_of_any_size", of_any_size())
