"""Odd input and odd sizes in `pretrain`, `embed`, `probe` and the loaded model."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

import contraray
from contraray.config.loading import load_config
from contraray.errors import InputError
from contraray.modalities.graph.layers import build_layer
from contraray.training.resolve import fit_to_data
from contraray.workflows.probe import probe
from graphs import communities, molecules, write_lines, write_tables
from reading import as_csv, saved
from runs import job_for, prepared, pretrain, vectors_in
from support import encoded, noise_images, write
from texts import titles

pytestmark = pytest.mark.integration

STORED = Path(__file__).with_name("stored")
MODELS = {kind: STORED / "0.2" / kind for kind in ("text", "vector", "graph", "node")}
MODELS["image"] = STORED / "0.1" / "colour"


def embedded(model, data, folder):
    done = contraray.embed(model, data, folder / "out.parquet")
    return vectors_in(folder / "out.parquet"), done["skipped"]


def test_a_folder_of_every_kind_of_image_gives_the_vectors_of_their_pixels(tmp_path):
    colour, grey = noise_images(1, 6, 10, 3)[0], noise_images(1, 6, 10)[0]
    image, (exif := Image.Exif())[0x0112] = Image.fromarray(colour), 6
    files = {
        "a/grey.png": (encoded(grey), grey),
        "a/16 bits.TIF": (encoded(grey.astype(np.uint16) * 257, "TIFF"), grey),
        "a/16 bits.png": (encoded(grey.astype(np.uint16) * 257), grey),
        "a/palette.gif": (encoded(image.quantize(method=Image.Quantize.MEDIANCUT), "GIF"), colour),
        "a/rgba.png": (encoded(image.convert("RGBA")), colour),
        "b/rgba.png": (encoded(grey), grey),
        "b/cmyk.tiff": (encoded(image.convert("CMYK"), "TIFF"), colour),
        "b/一张 图.WEBP": (encoded(image, "WEBP", lossless=True), colour),
        "b/really a png.JPG": (encoded(image), colour),
        "b/turned.png": (encoded(np.rot90(colour), exif=exif), colour),
        "b/thread.png": (encoded(np.full((1, 9000), 77, np.uint8)), np.full((1, 2), 77, np.uint8)),
        "b/dot.png": (encoded(grey[:1, :1]), grey[:1, :1]),
    }
    root = tmp_path / "photos"
    for name, (content, _) in files.items():
        write(root / name, content)
    for name in (".DS_Store", "a/._grey.png", "a/Thumbs.db", "__MACOSX/a/grey.png"):
        write(root / name, b"junk")
    (root / "b" / "link.png").symlink_to(root / "a" / "grey.png")
    (root / "b" / "broken.png").symlink_to(root / "gone.png")
    write(root / "b" / "empty.png", b""), write(root / "b" / "cut.png", encoded(colour)[:99])
    files["b/link.png"] = files["a/grey.png"]

    model, (found, skipped) = (
        contraray.load(MODELS["image"]),
        embedded(MODELS["image"], root, tmp_path),
    )
    expected = model.embed([pixels for _, pixels in files.values()])
    assert found.keys() == files.keys() and skipped == 3
    np.testing.assert_allclose([found[name] for name in files], expected, atol=1e-4)
    np.testing.assert_allclose(model.embed([root / name for name in files]), expected, atol=1e-4)
    assert probe(MODELS["image"], root, in_process=True).skipped == 3
    listed = {bad["id"] for bad in prepared(root)[1].skipped()}
    assert listed == {"b/broken.png", "b/cut.png", "b/empty.png"}
    with pytest.raises(InputError, match=r"cut.png: it can't be decoded"):
        model.embed([root / "b" / "cut.png"])


def test_an_export_of_odd_texts_gives_the_vectors_of_its_cells(tmp_path):
    texts = ["NA", "bread 😀", "ｂｒｅａｄ　😀", 'two\n"lines"; cheese', "qqqzzz", "soup " * 40_000]
    rows = [
        ("My texts", ""),
        ("ID", "Text"),
        ("", ""),
        *zip(map("00{}".format, range(6)), texts, strict=True),
    ]
    file = saved(tmp_path, "a.csv", "\ufeff" + as_csv(rows, delimiter=";"))
    model, (found, _) = contraray.load(MODELS["text"]), embedded(MODELS["text"], file, tmp_path)
    vectors = model.embed(texts)
    assert list(found) == [f"00{n}" for n in range(6)]
    for same in (list(found.values()), model.embed(pd.DataFrame({"n": 1, "Text": texts}))):
        np.testing.assert_allclose(same, vectors, atol=1e-5)
    np.testing.assert_allclose(vectors[1], vectors[2], atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-4)
    with pytest.raises(InputError, match="Item 1: it is empty"):
        model.embed(["bread", " "])


@pytest.mark.parametrize("name", [str, "n{}".format, lambda n: n + 1, lambda n: 70 - 7 * n])
def test_a_graphs_vector_does_not_depend_on_its_ids(name, tmp_path):
    graphs = molecules(3)
    graphs[1]["node_labels"][0] = "never seen"
    named = [
        g
        | {"nodes": [name(n) for n in range(len(g["x"]))]}
        | {"edges": [[name(a), name(b)] for a, b in g["edges"]]}
        for g in graphs
    ]
    named.insert(1, graphs[0] | {"id": "bad", "x": np.full_like(graphs[0]["x"], np.nan).tolist()})
    found, skipped = embedded(
        MODELS["graph"], write_lines(tmp_path / "a.jsonl", [*named, graphs[0]]), tmp_path
    )
    assert list(found) == ["g0", "g1", "g2"] and skipped == 1
    np.testing.assert_allclose(
        list(found.values()), contraray.load(MODELS["graph"]).embed(graphs), atol=1e-5
    )


def test_unseen_node_labels_are_all_alike_and_like_no_known_one():
    graph = molecules(2)[0]
    labelled = [
        graph | {"node_labels": [label] * len(graph["x"])} for label in ("Xe", "Kr", *"CNO")
    ]
    first, second, *known = contraray.load(MODELS["graph"]).embed(labelled)
    np.testing.assert_allclose(first, second, atol=1e-6)
    assert all(abs(first - each).max() > 1e-4 for each in known)


@pytest.mark.parametrize("kind", ["vector", "graph", "node"])
def test_the_wrong_width_is_refused_with_its_file(kind, tmp_path):
    if kind == "vector":
        items = np.arange(20.0).reshape(-1, 1).repeat(17, 1)
        np.save(data := tmp_path / "odd.npy", items)
    elif kind == "graph":
        items = [g | {"x": [[1] * 17] * len(g["x"])} for g in molecules(4)]
        data = write_lines(tmp_path / "odd.jsonl", items)
    else:
        nodes = pd.DataFrame(np.eye(17)).add_prefix("other").assign(id=range(17))
        items = {"nodes": nodes, "edges": pd.DataFrame({"source": [0], "target": [1]})}
        data = write_tables(tmp_path / "odd", items)
    cause = r"17 feature.* the encoder takes"
    with pytest.raises(InputError, match=f"odd.*{cause}"):
        embedded(MODELS[kind], data, tmp_path)
    with pytest.raises(InputError, match=f"odd.*{cause}"):
        probe(MODELS[kind], data, in_process=True)
    with pytest.raises(InputError, match=cause):
        contraray.load(MODELS[kind]).embed(items)


def test_categories_are_reported_unread_and_are_one_hot_when_named(tmp_path):
    frame = pd.DataFrame({"mass": np.arange(30.0), "Colour": ["red", "blue", None] * 10})
    frame.to_csv(file := tmp_path / "a.csv", index=False)
    (note,) = job_for(file).shards.feed().caveats
    assert "does not read Colour" in note and "data.label_column" in note

    small = {"encoder.options.width": 8, "train.max_steps": 2}
    pretrain(file, "colours", data__feature_columns=["...", "colour"], **small)
    model = contraray.load("colours")
    new = pd.DataFrame({"colour": ["red", "blue", "green"], "mass": [1, 2, 3]})
    expected = model.embed([[1, 0, 1], [2, 1, 0], [3, 0, 0]])
    found, _ = embedded("colours", saved(tmp_path, "b.csv", new.to_csv()), tmp_path)
    for same in (model.embed(new), list(found.values())):
        np.testing.assert_allclose(same, expected, atol=1e-5)
    with pytest.raises(InputError, match=r'Item 1: its feature "mass" is missing'):
        model.embed(new.assign(mass=[1, np.nan, 3]))


def test_nodes_have_categories_too(tmp_path):
    graph = communities(9)
    graph["nodes"] = graph["nodes"][["id"]].assign(town=["Rome", "Oslo", "Rome"] * 3)
    data = write_tables(tmp_path, graph)
    assert "does not read town" in prepared(data)[1].feed().caveats[0]
    feed = prepared(data, data__feature_columns=["town"])[1].feed()
    assert feed.links.values.tolist() == [[0, 1], [1, 0], [0, 1]] * 3


def records_of(kind, numbers, labels, folder):
    """Equal numbers give equal records."""
    rows = {
        "image": lambda n: {
            "path": str(write(folder / f"{n}.png", encoded(noise_images(1, 8, 8, seed=n)[0])))
        },
        "text": lambda n: {"text": titles(3, n)[2]["text"]},
        "vector": lambda n: {"a": n % 7, "b": n},
        "graph": lambda n: {"edges": [[0, 1]], "num_nodes": 2 + n},
        "pair": lambda n: {"question": f"what is {n}", "answer": f"it is {n}"},
    }[kind]
    lines = [rows(n) | {"class": label} for n, label in zip(numbers, labels, strict=True)]
    return write_lines(folder / "few.jsonl", lines)


@pytest.mark.parametrize("kind", ["image", "text", "vector", "graph", "pair"])
@pytest.mark.parametrize(
    ("numbers", "cause"),
    [
        ([], "few.jsonl holds no records"),
        ([0], "1 training record|All of few.jsonl was held out"),
        ([0] * 9, "All 9 records in few.jsonl are the same"),
    ],
)
def test_too_little_to_contrast_is_refused(kind, numbers, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        job_for(records_of(kind, numbers, ["a"] * len(numbers), tmp_path))


def test_fewer_records_than_workers_are_refused():
    with pytest.raises(InputError, match=r"4 worker.* 3 training record"):
        fit_to_data(load_config(None, {"cluster.workers": 4}), 3)


@pytest.mark.parametrize(
    ("kind", "labels", "score"),
    [
        ("text", ["a", "b"], None),
        ("image", ["a"] * 20, None),
        ("graph", ["a", "b"] * 9 + ["alone"], "svm"),
        ("vector", ["a", None, "b"] * 20, "knn"),
    ],
    ids=["two records", "one class", "a class of one", "partly labelled"],
)
def test_few_records_and_odd_labels_train_and_are_scored_if_they_can_be(
    kind, labels, score, tmp_path
):
    data, name = records_of(kind, range(len(labels)), labels, tmp_path), f"few-{kind}"
    settings = {"encoder.options.width": 4, "train.max_steps": 2, "data.holdout": 0.3 * bool(score)}
    result = pretrain(data, name, **settings)
    assert result.samples <= 2 * len(labels) and np.isfinite(result.final_loss)
    for scores in (result, probe(name, data, in_process=True)):
        assert score in scores.metrics if score else any("No probe" in n for n in scores.notes)
    if score:
        assert scores.metrics[score] == pytest.approx(result.metrics[score])
    embedded(name, data, tmp_path)
    assert pq.read_table(tmp_path / "out.parquet")["label"].to_pylist() == labels


@pytest.mark.parametrize("kind", ["image", "text", "vector", "graph"])
def test_a_model_embeds_one_item_or_none(kind):
    model = contraray.load(MODELS[kind])
    item = noise_images(1, 8, 8, 3)[0]
    if kind != "image":
        item = json.loads((MODELS[kind] / "expected.json").read_text("utf-8"))["items"][0]
    np.testing.assert_allclose(model.embed(item), model.embed([item, item])[:1], atol=1e-5)
    assert model.embed([]).shape == (0, model.tower.width)


def test_graph_layers_leave_nothing_in_the_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    layers = [build_layer(kind, 4, 4, 2, 2, torch.nn.ReLU()) for kind in ("gat", "gcn", "gin")]
    assert not list(tmp_path.iterdir())
    assert not any("_jinja_edge_updater" in vars(type(layer)) for layer in layers)
