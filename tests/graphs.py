"""Small graphs whose classes can be learned."""

import json

import numpy as np
import pandas as pd


def molecules(count, seed=0):
    """Rings and trees with labelled nodes and weighted edges that have features. The first has an
    isolated node, and the last no edges."""
    random, graphs = np.random.default_rng(seed), []
    for number in range(count):
        size, is_ring = int(random.integers(5, 14)), number % 2
        edges = [[n, n - 1 if is_ring else int(random.integers(n))] for n in range(1, size)]
        edges = [] if number == count - 1 else edges + [[0, size - 1]] * is_ring
        size += number == 0
        graphs.append(
            {
                "id": f"g{number}",
                "edges": edges,
                "x": random.normal(size=(size, 2)).round(2).tolist(),
                "node_labels": random.choice(["C", "N", "O"], size).tolist(),
                "edge_attr": random.normal(size=(len(edges), 3)).round(2).tolist(),
                "edge_weight": random.choice([0.5, 1.0], len(edges)).tolist(),
                "label": ["tree", "ring"][is_ring],
            }
        )
    return graphs


def write_lines(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def communities(count=240, seed=0, words=False):
    """Three communities with noisy features, under ids with gaps. The last node is isolated."""
    random, group = np.random.default_rng(seed), np.arange(count) % 3
    chance = np.where(group[:, None] == group, 15 / count, 0.6 / count)
    first, second = np.nonzero(np.triu(random.random((count, count)) < chance, 1)[:-1, :-1])
    values = random.normal(size=(count, 6)) + np.eye(6)[group]
    if words:
        values = random.random((count, 60)) < 0.04 + 0.08 * (np.arange(60) % 3 == group[:, None])
    ids = np.array([f"n{7 * n}" for n in range(count)])
    nodes = pd.DataFrame(values.astype(float).round(2)).add_prefix("f")
    nodes.insert(0, "id", ids)
    edges = pd.DataFrame({"source": ids[first], "target": ids[second]})
    edges["weight"] = random.choice([0.5, 1.0, 2.0], len(edges))
    return {"nodes": nodes.assign(label=[f"c{g}" for g in group]), "edges": edges}


def ratings(seed=0):
    """Users and items whose ids overlap. Each user likes one of four kinds of item."""
    likes = np.arange(60)[:, None] % 4 == np.arange(200) % 4
    users, items = np.nonzero(np.random.default_rng(seed).random(likes.shape) < 0.6 * likes + 0.01)
    return pd.DataFrame({"userId": users, "movieId": items, "rating": 4.0})


def write_tables(folder, tables):
    folder.mkdir(exist_ok=True)
    for name, frame in tables.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    return folder
