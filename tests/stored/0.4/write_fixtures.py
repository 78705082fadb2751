"""Write the fixtures in this directory. This script must be run with release 0.4.0 (736cf85).

It records how the committed fixtures were made. Never replace them with a later release's output.

It writes, from generated data only:

- `encoders/NAME/`: a saved encoder, and `expected.json` with inputs and their embeddings.
- `home.tar.xz`: a home directory (`.contraray`), its training data (`data`) and the files that
  `embed` and `predict` wrote (`outputs`).
- `expected.json`: the arguments of each call that wrote to that home, and what 0.4.0 returned when
  it read the home or resumed its runs.

Stored files contain absolute paths, so the script needs an empty, writable `/home/user` with the
release's checkout mounted in it. As root on Linux, with CHECKOUT's pinned dependencies installed:

    unshare --mount sh -ec '
        mount -t tmpfs tmpfs /home
        mkdir -p /home/user/contraray
        mount --bind -o ro CHECKOUT /home/user/contraray
        PYTHONPATH=/home/user/contraray/pipeline CHECKOUT/.venv/bin/python -B write_fixtures.py'

A data fingerprint hashes each file's absolute path, size and modification time. The training data
is therefore read through `/proc/self/cwd/data`, which is the same path in any working directory,
and has a modification time in whole seconds, which the archive preserves.
"""

import contextlib
import io
import json
import lzma
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
from pathlib import Path
from unittest import mock

import numpy as np
import PIL
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import contraray
from contraray.environment import set_private_defaults

OUTPUT_DIRECTORY = Path(__file__).resolve().parent
USER_DIRECTORY = Path("/home/user")
DATA_DIRECTORY = "/proc/self/cwd/data"
MODIFICATION_TIME = 1_700_000_000
INTERRUPT_STEP = 6
COMMON_SETTINGS = {
    "train.max_steps": 12,
    "train.batch_size": 16,
    "train.log_steps": 3,
    "train.precision": "fp32",
    "cluster.device": "cpu",
    "cluster.threads": 1,
}
TOPICS = {
    "fruit": ["apple", "pear", "plum", "ripe", "sweet", "juice"],
    "sea": ["boat", "wave", "sail", "salt", "tide", "port"],
    "music": ["drum", "song", "tune", "band", "beat", "horn"],
}
LABELS = list(TOPICS)


# Generated data


def generate_vectors(rng, count):
    rows = []
    for index in range(count):
        values = (rng.normal(size=4) + 2 * np.eye(4)[index % 3]).round(2).tolist()
        features = dict(zip("abcd", values, strict=True))
        rows.append({"id": f"r{index}", **features, "label": LABELS[index % 3]})
    return rows


def generate_text(rng, index):
    return " ".join(rng.choice(TOPICS[LABELS[index % 3]], rng.integers(4, 8)))


def generate_images(rng, count, size=8):
    """Return uint8 RGB images of 4×4 constant blocks, which compress well."""
    blocks = rng.integers(0, 256, (count, 4, 4, 3), dtype=np.uint8)
    return blocks.repeat(size // 4, axis=1).repeat(size // 4, axis=2)


def encode_png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def generate_values(rng, *shape):
    return rng.normal(size=shape).round(2).tolist()


def generate_graph(rng, *fields):
    node_count = int(rng.integers(4, 8))
    edges = [[int(rng.integers(node)), node] for node in range(1, node_count)]
    optional = {
        "x": generate_values(rng, node_count, 2),
        "node_labels": rng.integers(0, 3, node_count).tolist(),
        "edge_attr": generate_values(rng, len(edges), 2),
        "edge_labels": rng.integers(0, 2, len(edges)).tolist(),
        "edge_weight": rng.uniform(0.5, 2, len(edges)).round(2).tolist(),
    }
    return {"num_nodes": node_count, "edges": edges} | {name: optional[name] for name in fields}


def generate_edges(rng, node_count):
    pairs = {(int(rng.integers(node)), node) for node in range(1, node_count) for _ in range(3)}
    return [{"source": f"n{source}", "target": f"n{target}"} for source, target in sorted(pairs)]


def generate_interactions(rng, user_count, item_count):
    return [
        {"user_id": f"u{user}", "item_id": f"i{item}"}
        for user in range(user_count)
        for item in sorted({user % item_count, *rng.choice(item_count, 4).tolist()})
    ]


def generate_nodes(rng, count, prefix="n", id_column="id"):
    return [
        {id_column: f"{prefix}{index}", **dict(zip("abc", generate_values(rng, 3), strict=True))}
        for index in range(count)
    ]


def write_table(name, rows):
    """Write `rows` to `data/NAME.parquet`, and return its path relative to `data`."""
    file = Path("data", f"{name}.parquet")
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), file)
    os.utime(file, (MODIFICATION_TIME, MODIFICATION_TIME))
    return f"{name}.parquet"


def write_tables(name, tables):
    for table_name, rows in tables.items():
        write_table(f"{name}/{table_name}", rows)
    return name


# Calls to the release


def run_command(*arguments):
    from contraray.cli.app import app

    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        app([*map(str, arguments), "--json"], standalone_mode=False)
    return json.loads(stdout.getvalue())


def make_call(name, data, settings, recipe=None):
    """Return the JSON form of the arguments of `pretrain` or `tune`."""
    data = f"{DATA_DIRECTORY}/{data}"
    return {"name": name, "data": data, "recipe": recipe, "settings": COMMON_SETTINGS | settings}


def run_pretrain(call):
    return contraray.pretrain(**call, in_process=True)


def run_tune(call):
    return contraray.tune(**call, in_process=True)


def compute_embeddings(model, inputs):
    """Return each tower's `items` and `embeddings`. `inputs` maps `left` or `right` to items."""
    towers = {}
    for side, items in inputs.items():
        is_image = isinstance(items, dict) and "pixels" in items
        tower = model.side(side)
        vectors = tower.embed(np.array(items["pixels"], np.uint8) if is_image else items)
        assert vectors.std(axis=0).max() > 0.01, "The embeddings do not depend on the input."
        towers[side] = {"items": items, "embeddings": vectors.astype(float).round(7).tolist()}
    return towers


def write_json(file, content):
    file.write_text(json.dumps(content, ensure_ascii=False) + "\n", "utf-8")


# Encoders


def select_encoder(name, head=(), **options):
    return {"encoder.name": name, "encoder.options": options, "encoder.head": list(head)}


def list_node_encoders(rng):
    """Yield `(name, data, settings, inputs)` for each encoder, as the next two functions do."""
    edges, nodes = generate_edges(rng, 16), generate_nodes(rng, 16)
    interactions = generate_interactions(rng, 8, 8)
    counts = (rng.random((16, 50)) < 0.1) * rng.integers(1, 4, (16, 50))
    graphs = {
        "dense": {"nodes": nodes, "edges": edges},
        "counts": {
            "nodes": [{"id": f"n{i}", "words": row} for i, row in enumerate(counts.tolist())],
            "edges": edges,
        },
        "categories": {
            "nodes": [node | {"topic": LABELS[i % 3]} for i, node in enumerate(nodes)],
            "edges": edges,
        },
        "weights": {
            "nodes": nodes,
            "edges": [edge | {"weight": int(rng.integers(1, 5))} for edge in edges],
        },
        "edge-features": {
            "nodes": nodes,
            "edges": [edge | {"features": generate_values(rng, 2)} for edge in edges],
        },
        "structure": {"edges": edges},
        "ids": {"edges": edges},
        "bipartite-ids": {"edges": interactions},
        "bipartite-dense": {
            "users": generate_nodes(rng, 8, "u", "user_id"),
            "items": generate_nodes(rng, 8, "i", "item_id"),
            "edges": interactions,
        },
    }
    data_settings = {
        "categories": {"data.feature_columns": ["a", "topic"]},
        "ids": {"node.features": "ids"},
    }
    projected = {"project": True, "activation": "prelu", "norm": "layer", "join": True}
    for name, features, encoder in [
        ("linear", "dense", select_encoder("linear", width=4)),
        ("linear", "counts", select_encoder("linear", width=4)),
        ("linear", "structure", select_encoder("linear", width=4)),
        ("linear", "categories", select_encoder("linear", width=4)),
        ("lightgcn", "bipartite-ids", select_encoder("lightgcn", width=4)),
        ("lightgcn", "bipartite-dense", select_encoder("lightgcn", width=4)),
        ("gcn", "counts", select_encoder("gcn", width=4, activation="elu")),
        ("gcn", "ids", select_encoder("gcn", width=4, activation="elu")),
        ("gcn-projected", "dense", select_encoder("gcn", [4, 4], width=4, **projected)),
        ("sage", "weights", select_encoder("sage", width=4, activation="elu")),
        ("gat", "edge-features", select_encoder("gat", width=4, heads=2, activation="elu")),
        ("gin", "structure", select_encoder("gin", width=4, activation="prelu")),
        ("class", "dense", select_encoder("user_encoders:NodeEncoder")),
    ]:
        graph, name = graphs[features], f"node-{name}-{features}"
        settings = {"modality": "node"} | encoder | data_settings.get(features, {})
        yield name, write_tables(name, graph), settings, {"left": graph}


def list_graph_encoders(rng):
    small = {"width": 4, "layers": 2, "activation": "elu"}
    for name, fields, settings in [
        ("gin-degrees", [], select_encoder("gin", **small)),
        ("gin-edge-labels", ["node_labels", "edge_labels"], select_encoder("gin", **small)),
        (
            "gcn-node-labels",
            ["node_labels"],
            select_encoder("gcn", **small, readout="mean") | {"graph.degrees": False},
        ),
        ("sage-weights", ["x", "edge_weight"], select_encoder("sage", **small, readout="sum")),
        ("gat-node-features", ["x"], select_encoder("gat", **small, heads=2)),
        ("gat-edge-features", ["x", "edge_attr"], select_encoder("gat", **small, heads=2)),
        ("lightgcn", ["x"], select_encoder("lightgcn", **small)),
        ("class", ["x"], select_encoder("user_encoders:GraphEncoder")),
    ]:
        graphs, name = [generate_graph(rng, *fields) for _ in range(24)], f"graph-{name}"
        yield name, write_table(name, graphs), settings, {"left": graphs[:3]}


def list_other_encoders(rng):
    sequences = [generate_values(rng, rng.integers(5, 9), 2) for _ in range(32)]
    data = write_table("sequences", [{"steps": steps} for steps in sequences])
    future = {"pairing.kind": "future", "negatives": {"views": "other", "both_directions": False}}
    gru = select_encoder("gru", width=4, ahead=2) | future
    yield "vector-gru", data, gru, {"left": sequences[:3]}
    yield "vector-mlp-sequences", data, select_encoder("mlp", width=4), {"left": sequences[:3]}

    rows = generate_vectors(rng, 32)
    data = write_table("vectors", rows)
    settings = select_encoder("user_encoders:VectorEncoder", width=3)
    yield "vector-class", data, settings, {"left": rows[:3]}
    rows = [{"a": row["a"], "b": row["b"], "topic": row["label"]} for row in rows]
    settings = select_encoder("mlp", width=4) | {"data.feature_columns": ["...", "topic"]}
    yield "vector-mlp-categories", write_table("categories", rows), settings, {"left": rows[:3]}

    texts = [generate_text(rng, index) for index in range(32)]
    data = write_table("texts", [{"text": text} for text in texts])
    queries = [*texts[:2], "an unseen apple"]
    yield "text-gru", data, gru | {"text.views.split": "none"}, {"left": queries}
    yield "text-class", data, select_encoder("user_encoders:TextEncoder"), {"left": queries}
    words = ["苹果", "海浪", "音乐", "果浪乐", "港口", "歌曲"]
    chinese = ["".join(rng.choice(words, 5)) for _ in range(32)]
    Path("data/dictionary.txt").write_text("果浪乐 1000\n", "utf-8")
    Path("data/synonyms.txt").write_text("音乐,歌曲\n", "utf-8")
    settings = select_encoder("bag", width=4) | {
        "text.dictionary": "data/dictionary.txt",
        "text.synonyms": "data/synonyms.txt",
    }
    data = write_table("chinese", [{"text": text} for text in chinese])
    yield "text-bag-dictionary", data, settings, {"left": [*chinese[:2], "果浪乐"]}

    images = generate_images(rng, 32)
    pixels = {"pixels": images[:3].tolist()}
    data = write_table("images", [{"image": encode_png(image)} for image in images])
    yield "image-class", data, select_encoder("user_encoders:ImageEncoder"), {"left": pixels}
    settings = select_encoder("small-cnn", width=1) | {"image.size": 48}
    yield "image-small-cnn-48", data, settings, {"left": pixels}
    # BatchNorm has a momentum of 0.01 in MobileNetV3, so its running statistics need many steps.
    settings = select_encoder("mobilenet_v3_small", width_mult=0.05, num_classes=1)
    settings |= {"image.size": 16, "train.max_steps": 600, "train.log_steps": 100}
    yield "image-torchvision", data, settings, {"left": pixels}

    rows = [{"image": encode_png(i), "caption": t} for i, t in zip(images, texts, strict=True)]
    settings = select_encoder("small-cnn", [4], width=2) | {
        "modality": "pair",
        "train.max_steps": 60,
        "pair.encoder": {"name": "bag", "options": {"width": 4}, "head": [4]},
    }
    yield (
        "pair-image-text",
        write_table("captions", rows),
        settings,
        {
            "left": pixels,
            "right": queries,
        },
    )
    rows = [{"question": t, "answer": generate_text(rng, i)} for i, t in enumerate(texts)]
    settings = select_encoder("bag", width=4)
    yield "pair-shared", write_table("answers", rows), settings, {"left": queries, "right": queries}
    graphs, vectors = [generate_graph(rng, "x") for _ in range(32)], generate_values(rng, 32, 3)
    rows = [{"left": g, "right": v} for g, v in zip(graphs, vectors, strict=True)]
    settings = select_encoder("gin", [4], width=4, layers=2) | {
        "modality": "pair",
        "data.left_column": "left",
        "data.right_column": "right",
        "pair.encoder": {"name": "mlp", "options": {"width": 4}, "head": [4]},
    }
    inputs = {"left": graphs[:3], "right": vectors[:3]}
    yield "pair-graph-vector", write_table("graph-vectors", rows), settings, inputs


def copy_encoder(name, model_uri, inputs, **expected):
    """Copy a registered version's encoder files, and write its expected outputs beside them."""
    directory = OUTPUT_DIRECTORY / "encoders" / name
    run_command("models", "pull", model_uri, "--output", f"pulled-{name}")
    shutil.copytree(f"pulled-{name}/artifacts/encoder", directory)
    towers = compute_embeddings(contraray.load(directory), inputs)
    write_json(directory / "expected.json", {"towers": towers, **expected})


def write_encoders():
    shutil.rmtree(OUTPUT_DIRECTORY / "encoders", ignore_errors=True)
    for seed, list_encoders in enumerate(
        [list_other_encoders, list_node_encoders, list_graph_encoders]
    ):
        for name, data, settings, inputs in list_encoders(np.random.default_rng(seed)):
            result = run_pretrain(make_call(name, data, settings))
            copy_encoder(name, result.model_uri, inputs)

    rows = generate_vectors(np.random.default_rng(3), 48)
    items = [[row[column] for column in "abcd"] for row in rows[:6]]
    for name, task, get_label in [
        ("finetuned-regression", "quantity", lambda row: round(row["a"] - 2 * row["b"], 2)),
        ("finetuned-multi-label", "tags", lambda row: row["label"] + "|positive" * (row["d"] > 0)),
    ]:
        data = write_table(name, [row | {"label": get_label(row)} for row in rows])
        settings = COMMON_SETTINGS | {"train.max_steps": 60}
        model_uri = contraray.finetune(
            "vector-class", f"data/{data}", task=task, seeds=1, settings=settings, name=name
        ).model_uri
        predictions = contraray.predict(model_uri, items)
        copy_encoder(name, model_uri, {"left": items}, predictions=predictions)


# The home


def interrupt_pretrain(call):
    """Run `pretrain`, and send it SIGINT at `INTERRUPT_STEP`, as Ctrl-C would."""
    from contraray.workflows.watching import _Watcher

    log = _Watcher.log

    def log_and_interrupt(watcher, metrics):
        log(watcher, metrics)
        if metrics["step"] == INTERRUPT_STEP:
            signal.raise_signal(signal.SIGINT)

    with (
        mock.patch.object(_Watcher, "log", log_and_interrupt),
        contextlib.suppress(KeyboardInterrupt),
    ):
        run_pretrain(call)
    run_directory = Path(".contraray/runs", call["name"], "1")
    assert (run_directory / f"checkpoints/step-{INTERRUPT_STEP:08}.safetensors").exists()
    assert not (run_directory / "result.json").exists()
    return json.loads((run_directory / "run.json").read_text())["mlflow_id"]


def interrupt_tune(call):
    """Run `tune`, and send it SIGINT after the first trial's second rung: a third of its steps."""
    from contraray.search.study import Study

    tell = Study.tell

    def tell_and_interrupt(study, number, outcome):
        is_running = tell(study, number, outcome)
        if outcome.rung == 3:
            signal.raise_signal(signal.SIGINT)
        return is_running

    with (
        mock.patch.object(Study, "tell", tell_and_interrupt),
        contextlib.suppress(KeyboardInterrupt),
    ):
        run_tune(call)


def list_unfinished_runs(rng, vectors, texts):
    """Yield `(call, inputs)` for each run to interrupt.

    AdamW is not used where a bias precedes BatchNorm. That bias's gradient is rounding error, which
    AdamW would scale up to a difference between CPUs.
    """
    rows = {"left": generate_values(rng, 4, 4)}
    queries = [generate_text(rng, index) for index in range(4)]
    mlp = select_encoder("mlp", [8, 4], width=8, layers=1)
    sgd = {"train.optimizer": "sgd", "train.lr": 0.05}
    # The queue has wrapped around by the interruption, and its write index is not 0.
    yield make_call("queue", vectors, mlp | sgd | {"negatives.size": 40}, "moco"), rows
    lars = {"train.optimizer": "lars", "train.lr": 0.05, "negatives.size": 24}
    yield make_call("bank", vectors, mlp | lars, "instdisc"), rows

    debias = {"selection.kind": "debias", "selection.debias.clusters": 3}
    graphs = [generate_graph(rng, "x") for _ in range(32)]
    settings = select_encoder("sage", [4], width=4, layers=1, norm="none", activation="elu")
    settings |= debias | {"selection.debias.head": "gumbel", "train.lr": 0.02}
    yield make_call("debias-gumbel", write_table("graphs", graphs), settings), {"left": graphs[:4]}
    graph = {"edges": generate_interactions(rng, 12, 12)}
    settings = select_encoder("lightgcn", width=4) | debias | {"train.lr": 0.05}
    yield make_call("debias-centers", write_tables("ratings", graph), settings), {"left": graph}
    # Its k-means runs after the interruption, on the stored buffer of recent projections.
    settings = mlp | sgd | debias | {"selection.debias.warmup": 0.6, "train.max_steps": 20}
    yield make_call("debias-warmup", vectors, settings), rows

    # It also starts from a registered model, so it has an entry in `parents`.
    yield make_call("sparse-adagrad", texts, {"encoder.start_from": "notes/1"}), {"left": queries}

    images = generate_images(rng, 32)
    pairs = [
        {"image": encode_png(image), "caption": generate_text(rng, index)}
        for index, image in enumerate(images)
    ]
    settings = select_encoder("user_encoders:ImageEncoder", [4]) | {
        "pair.encoder": {"name": "bag", "options": {"width": 4}, "head": [4]},
        "train.lr": 0.01,
    }
    inputs = {"left": {"pixels": images[:3].tolist()}, "right": queries}
    yield make_call("clip", write_table("captions", pairs), settings, "clip"), inputs

    graph = {"nodes": generate_nodes(rng, 16), "edges": generate_edges(rng, 16)}
    settings = {"encoder.options.width": 4, "train.lr": 0.02}
    yield (
        make_call("local-global", write_tables("citations", graph), settings, "dgi"),
        {"left": graph},
    )


def write_home():
    """Fill the home, and write the arguments and results of the calls to `calls.json`."""
    rng = np.random.default_rng(4)
    vectors = write_table("vectors", generate_vectors(rng, 60))
    notes = [
        {"id": f"t{index}", "text": generate_text(rng, index), "label": LABELS[index % 3]}
        for index in range(36)
    ]
    texts = write_table("notes", notes)
    mlp = select_encoder("mlp", [4], width=8, layers=1)
    mlp |= {"train.optimizer": "sgd", "train.lr": 0.05}

    finished = {}
    for call in [
        make_call("vectors", vectors, mlp),
        make_call("vectors", vectors, mlp | {"train.seed": 1}),
        make_call("notes", texts, select_encoder("bag", width=8)),
    ]:
        result = run_pretrain(call)
        assert result.health == "ok"
        finished[result.model_uri] = {"call": call, "result": result.model_dump()}
    # The champion is not the newest version, so that the alias and the bare name differ.
    run_command("models", "promote", "vectors/1")
    run_command("models", "promote", "vectors/2", "--alias", "staging")

    vectors_file = f"{DATA_DIRECTORY}/{vectors}"
    contraray.embed("vectors/1", vectors_file, "outputs/embeddings.parquet", log=True)
    settings = COMMON_SETTINGS | {"train.max_steps": 30, "train.lr": 0.05}
    contraray.finetune("vectors/1", vectors_file, seeds=1, settings=settings, name="classifier")
    run_command("predict", "classifier", vectors_file, "--output", "outputs/predictions.parquet")

    candidates = [
        {"id": note["id"], "text": note["text"], "tags": note["label"], "confidence": confidence}
        for note, confidence in zip(notes[:12], rng.random(12).round(2).tolist(), strict=True)
    ]
    ratings = [
        {"user": f"u{user}", "id": f"t{item}", "rating": "like" if item % 3 == user else "dislike"}
        for user in range(3)
        for item in range(8)
    ]
    reranker = contraray.Reranker(
        f"data/{write_table('candidates', candidates)}",
        "sweet apple",
        encoder="notes",
        others=f"data/{write_table('other-ratings', ratings)}",
        settings={"rerank.width": 4, "rerank.shared_steps": 20},
    )
    reranker.save("reading").feedback(["t0"], ["t1"]).feedback(["t5", "t3"], ["t4"])
    reranker.register("reading")
    reranker.feedback(["t8"], ["t7"])

    space = {"objective.temperature": {"low": 0.05, "high": 1.0, "log": True}}
    search = mlp | {"search.space": space, "train.max_steps": 18}
    finished_search = {"call": make_call("tuned", vectors, search | {"search.trials": 3})}
    finished_search["result"] = run_tune(finished_search["call"]).model_dump()
    search |= {"search.space": {"objective.temperature": [0.1, 0.5]}, "search.sampler": "grid"}
    unfinished_search = {"call": make_call("tuning", vectors, search | {"search.trials": 1})}
    interrupt_tune(unfinished_search["call"])

    unfinished = {}
    for call, inputs in list_unfinished_runs(rng, vectors, texts):
        run_id = interrupt_pretrain(call)
        unfinished[call["name"]] = {"call": call, "run_id": run_id, "inputs": inputs}
    calls = {
        "finished_runs": finished,
        "unfinished_runs": unfinished,
        "finished_search": finished_search,
        "unfinished_search": unfinished_search,
    }
    write_json(Path("calls.json"), calls)


def archive_home():
    with contextlib.closing(sqlite3.connect(".contraray/mlflow.db")) as database:
        database.execute("VACUUM")

    def remove_owner(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=int(member.mtime), deep=False)

    # One solid stream, so that the source archive in every pyfunc is stored once.
    with (
        lzma.open(OUTPUT_DIRECTORY / "home.tar.xz", "wb", preset=7 | lzma.PRESET_EXTREME) as file,
        tarfile.open(fileobj=file, mode="w") as archive,
    ):
        for directory in (".contraray", "data", "outputs"):
            archive.add(directory, filter=remove_owner)


def write_expected():
    """Record what the release reads from the archived home, and then what it resumes to."""
    expected = json.loads(Path("calls.json").read_text("utf-8"))
    rng = np.random.default_rng(5)
    rows, queries = {"left": generate_values(rng, 4, 4)}, {"left": ["ripe plum", "salt drum"]}

    expected["pillow_version"] = PIL.__version__
    versions = run_command("models", "list")["versions"]
    expected["versions"] = versions
    expected["details"] = {
        version["model_uri"]: run_command("models", "show", version["model_uri"])
        for version in versions
    }
    expected["embeddings"] = {
        name: compute_embeddings(contraray.load(name), queries if name == "notes" else rows)
        for name in ("vectors/1", "vectors/2", "notes", "classifier", "tuned")
    }
    expected["searches"] = {
        name: {"arguments": arguments, "output": run_command("search", *arguments, "-k", 4)}
        for name, arguments in {
            "published-id": ["vectors/2", "r3"],
            "published-text": ["notes", "sweet apple"],
            "file": ["vectors/1", "r3", "--among", "outputs/embeddings.parquet"],
        }.items()
    }
    expected["probe"] = contraray.probe("outputs/embeddings.parquet", in_process=True).metrics
    expected["reranker"] = {
        "rounds": contraray.Reranker.load("reading").rounds,
        "saved": run_command("rerank", "show", "reading", "--top", 0)["rows"],
        "registered": run_command("rerank", "show", "reading/1", "--top", 0)["rows"],
        "after_feedback": run_command(
            "rerank", "feedback", "reading", "--like", "t9", "--dislike", "t2", "--top", 0
        )["rows"],
    }

    for run in expected["unfinished_runs"].values():
        result = run_pretrain(run["call"])
        assert result.run_id == run["run_id"]
        run["towers"] = compute_embeddings(contraray.load(result.model_uri), run.pop("inputs"))
        run |= {"stored_step": INTERRUPT_STEP, "steps": result.steps, "loss": result.final_loss}
    search = expected["unfinished_search"]
    result = run_tune(search["call"])
    search["towers"] = compute_embeddings(contraray.load(result.model_uri), rows)
    search |= {"stored_step": result.steps // 3, "steps": result.steps}
    search |= {"search_id": result.search_id, "best": result.best}
    write_json(OUTPUT_DIRECTORY / "expected.json", expected)


STAGES = {
    stage.__name__: stage for stage in (write_encoders, write_home, archive_home, write_expected)
}


def main():
    """Run each stage in its own process, so that it releases its cache leases and its database."""
    if contraray.__version__ != "0.4.0":
        raise SystemExit(f"Expected contraray 0.4.0, found {contraray.__version__}.")
    if sys.argv[1:]:
        set_private_defaults()
        STAGES[sys.argv[1]]()
        return
    for stage in STAGES:
        directory = USER_DIRECTORY / "scratch" if stage == "write_encoders" else USER_DIRECTORY
        (directory / "tmp").mkdir(parents=True, exist_ok=True)
        environment = os.environ | {
            "CONTRARAY_HOME": str(directory / ".contraray"),
            "TMPDIR": str(directory / "tmp"),
            "LOGNAME": "user",
        }
        command = [sys.executable, "-B", OUTPUT_DIRECTORY / "write_fixtures.py", stage]
        subprocess.run(command, cwd=directory, env=environment, check=True)


if __name__ == "__main__":
    main()
