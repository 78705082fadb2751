"""Data of any size, with classes that can be learned. Each function fills a folder."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image


def one_graph(folder, count, random):
    """Ten communities; four edges in five stay inside one."""
    group = np.arange(count) % 10
    x = random.standard_normal((count, 64), np.float32) + 0.5 * np.eye(10, 64, dtype="f4")[group]
    features = pa.FixedSizeListArray.from_arrays(x.ravel(), 64)
    nodes = pa.table({"id": np.arange(count), "x": features, "label": group})
    pq.write_table(nodes, folder / "nodes.parquet", 65_536)
    source, target = random.integers(count, size=(2, 10 * count))
    target = np.where(random.random(len(source)) < 0.8, target - target % 10 + source % 10, target)
    pq.write_table(pa.table({"source": source, "target": target}), folder / "edges.parquet")


def small_graphs(folder, count, random):
    """Trees of 10 to 30 labelled nodes; those of one class are paths."""
    with (folder / "graphs.jsonl").open("w") as file:
        for number, size in enumerate(random.integers(10, 31, count).tolist()):
            later = np.arange(1, size)
            earlier = later - 1 if number % 2 else (random.random(size - 1) * later).astype(int)
            kinds = random.integers(8, size=size).tolist()
            ends = [earlier.tolist(), later.tolist()]
            print(
                json.dumps({"edge_index": ends, "node_labels": kinds, "y": number % 2}), file=file
            )


def lines(folder, count, random):
    """Twelve words each, from 200,000 of Zipf's frequencies."""
    letters = random.integers(97, 123, (200_000, 7), np.uint8)
    words = np.array([bytes(row[: 3 + n % 5]).decode() for n, row in enumerate(letters)], object)
    with (folder / "lines.txt").open("w") as file:
        for start in range(0, count, 100_000):
            drawn = words[
                (len(words) ** random.random((min(100_000, count - start), 12))).astype(int) - 1
            ]
            file.writelines(" ".join(row) + "\n" for row in drawn.tolist())


def labelled_lines(folder, count, random):
    lines(folder, count, random)
    texts = (file := folder / "lines.txt").read_text().splitlines()
    labels = np.arange(count) % 10
    texts = [f"{text} topic{label}" for text, label in zip(texts, labels, strict=True)]
    pd.DataFrame({"text": texts, "label": labels}).to_csv(folder / "lines.csv", index=False)
    file.unlink()


def pictures(folder, count, random):
    """32 px colour JPEGs, in a folder for each class."""
    patterns = random.integers(0, 200, (10, 4, 4, 3), np.uint8).repeat(8, 1).repeat(8, 2)
    for number in range(count):
        (place := folder / f"class{number % 10}").mkdir(exist_ok=True)
        pixels = patterns[number % 10] + random.integers(0, 56, (32, 32, 3), np.uint8)
        Image.fromarray(pixels).save(place / f"{number}.jpg")


def rows(folder, count, random):
    """A CSV file of 32 features."""
    labels = np.arange(count) % 10
    values = random.standard_normal((count, 32)) + 2 * np.eye(10, 32)[labels]
    table = pd.DataFrame(values.round(3)).add_prefix("f").assign(label=labels)
    table.to_csv(folder / "rows.csv", index=False)
