"""Graphs keep their columns and labels, from training to use and in any form."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch_geometric.data import Batch, Data

import contraray
from contraray.config import settings
from contraray.errors import InputError
from contraray.modalities.detection import kind_of
from contraray.modalities.node.store import Store
from graphs import communities, molecules, ratings, write_tables
from runs import prepared, pretrain

pytestmark = pytest.mark.integration

QUICK = {"train__max_steps": 2, "encoder__options__width": 8}


def read(data, **told):
    _, shards = prepared(data, **told)
    return pa.concat_tables(shards.head("train", 10**6)).sort_by("order"), shards


def embedded(model, data, folder, **told):
    told = {f"data.{key}": value for key, value in told.items()}
    contraray.embed(model, data, folder / "out.parquet", in_process=True, settings=told)
    found = pd.read_parquet(folder / "out.parquet")
    return np.stack(found.embedding), found.label.tolist()


def atoms():
    random, graphs = np.random.default_rng(0), np.arange(20)
    nodes = pd.DataFrame({"graph_id": graphs.repeat(3), "node_id": list("abc") * 20})
    nodes[["x", "y", "z"]] = random.normal(size=(60, 3)).round(2)
    edges = pd.DataFrame({"graph_id": graphs.repeat(2), "source": "a", "target": list("bc") * 20})
    return {"nodes": nodes, "edges": edges}


@pytest.fixture(scope="module")
def bonds(tmp_path_factory):
    tables = atoms()
    edges = tables["edges"].set_axis(["graph_id", "a1", "a2"], axis=1)
    tables["edges"] = edges.assign(amount=np.arange(1, 41))
    tables["graphs"] = pd.DataFrame({"graph_id": range(20), "label": 0, "toxic": ["y", "n"] * 10})
    folder = write_tables(tmp_path_factory.mktemp("bonds"), tables)
    told = {"source": "a1", "target": "a2", "weight": "amount", "label": "toxic"}
    told = {f"{job}_column": name for job, name in told.items()}
    dotted = {f"data.{key}": name for key, name in told.items()}
    return tables, folder, told, pretrain(folder, "bonds", **QUICK, **dotted)


def test_small_graphs_are_read_by_the_columns_of_training(bonds, tmp_path):
    _, folder, told, result = bonds
    vectors, labels = embedded("bonds", folder, tmp_path)
    np.testing.assert_array_equal(vectors, embedded("bonds", folder, tmp_path, **told)[0])
    assert labels == ["y", "n"] * 10
    assert embedded("bonds", folder, tmp_path, label_column="label")[1] == ["0"] * 20
    assert "Its edges join the columns a1 and a2, weighted by amount." in result.notes
    turned = embedded("bonds", folder, tmp_path, feature_columns=["z", "x", "y"])[0]
    np.testing.assert_array_equal(turned, vectors)


def test_small_graphs_need_their_weights_except_to_train_further(bonds, tmp_path):
    tables, folder, *_ = bonds
    edges = tables["edges"].rename(columns={"amount": "usd"})
    other = write_tables(tmp_path / "data", tables | {"edges": edges})
    with pytest.raises(InputError, match=r'edges.csv has no column "amount"'):
        embedded("bonds", other, tmp_path)
    found = embedded("bonds", other, tmp_path, weight_column="usd")[0]
    np.testing.assert_array_equal(found, embedded("bonds", folder, tmp_path)[0])
    pretrain(other, "bare-bonds", modality="graph", encoder__start_from="bonds", train__max_steps=1)
    assert len(embedded("bare-bonds", other, tmp_path)[0]) == 20


def test_a_node_model_finds_its_features_and_needs_its_weights(tmp_path):
    graph = communities(60)
    model = contraray.load(pretrain(graph, "weighted", **QUICK).model_uri)
    turned = embedded(model, graph, tmp_path, feature_columns=[f"f{n}" for n in (5, 4, 3, 2, 1, 0)])
    np.testing.assert_allclose(turned[0], model.embed(graph), atol=1e-5)
    bare = graph | {"edges": graph["edges"].rename(columns={"weight": "strength"})}
    with pytest.raises(InputError, match='no column "weight"'):
        model.embed(bare)
    pretrain(bare, "unweighted", encoder__start_from="weighted", train__max_steps=1)
    assert len(contraray.load("unweighted").embed(bare)) == 60


def test_several_columns_of_ids_are_refused_and_a_model_keeps_to_its_own(tmp_path):
    books = ratings().set_axis(["user_id", "book_id", "rating"], axis=1)
    orders = books.assign(order_id=range(len(books))).iloc[:, ::-1]
    with pytest.raises(InputError, match=r"(?s)any of: order_id, book_id.*data.target_column"):
        read(orders)
    result = pretrain(books, "books", **QUICK)
    assert "Its edges join the columns user_id and book_id." in result.notes
    model = contraray.load("books")
    np.testing.assert_array_equal(model.embed(orders), model.embed(books))


@pytest.mark.parametrize("as_file", [False, True])
def test_a_table_with_one_row_for_each_user_is_no_graph(as_file, tmp_path):
    rows = pd.DataFrame({"customer_id": range(500), "store_id": 3, "age": np.arange(500) / 7})
    for table, kind in ((rows, "vector"), (pd.concat([rows, rows[:1]]), "node")):
        data = write_tables(tmp_path / kind, {"a": table}) if as_file else table
        assert kind_of(data, settings.Data()) == kind


@pytest.mark.parametrize("told", [{}, {"data__target_column": "movieId"}])
def test_a_table_of_users_may_have_another_column_of_ids(told, tmp_path):
    users = pd.DataFrame({"userId": range(60), "storeId": "a", "age": np.arange(60) / 2})
    _, shards = read(write_tables(tmp_path, {"ratings": ratings(), "users": users}), **told)
    assert shards.manifest.preprocessing["columns"] == [["age"], []]


@pytest.mark.parametrize(
    ("y", "labels"),
    [
        ([-0.5, 2.0, -1.0], ["-0.5", "2", "-1"]),
        ([-2, 0, -1], ["-2", "0", "-1"]),
        ([-1, 1, 1], ["-1", "1", "1"]),
        ([-1, 0, 1], [None, "0", "1"]),
        ([[0.5, 2.0], [1.5, -1.0], [3.0, 0.25]], [None] * 3),
        ([[1.0, np.nan], [0.0, 1.0], [1.0, 1.0]], ["0", "1", "0|1"]),
    ],
)
def test_the_y_of_nodes(y, labels):
    graph = Data(torch.eye(3), torch.tensor([[0], [1]]), y=torch.tensor(y))
    assert read(graph)[0]["label"].to_pylist() == labels


@pytest.mark.parametrize("form", ["lines", "parquet", "nodes"])
@pytest.mark.parametrize(
    ("y", "labels"),
    [
        ([[[1.0, 0.0, 1.0]], [[0.0, 1.0, 0.0]], [[0.0, 0.0, 0.0]]], ["0|2", "1", None]),
        ([[0, 1], [1, 0], [0, 1]], ["1", "0", "1"]),
        ([[0, 1], [1], [0, 2]], ["0|1", "1", "0|2"]),
        ([[0, 1], [1, 0], [0, 2]], ["0|1", "1|0", "0|2"]),
        ([[0], [1], [0]], ["0", "1", "0"]),
        ([[0.5, 1.0], [0.25, 2.0], [1.5, 0.0]], [None] * 3),
    ],
)
def test_a_list_of_labels_is_marks_or_tags(y, labels, form, tmp_path):
    data = [{"edges": [[0, 1]], "num_nodes": 2 + n, "y": each} for n, each in enumerate(y)]
    if form == "parquet":
        pd.DataFrame(data).to_parquet(data := tmp_path / "a.parquet")
    elif form == "nodes":
        data = {"nodes": pd.DataFrame({"id": range(3), "y": y}), "edges": [(0, 1)]}
    assert read(data)[0]["label"].to_pylist() == labels


def test_an_edge_index_of_pairs_is_refused():
    with pytest.raises(InputError, match="edge_index must be two rows"):
        read({"x": np.eye(4), "edge_index": np.array([[0, 1], [1, 2], [2, 3]])})


def test_y_is_a_coordinate_unless_it_repeats_the_graphs_label(tmp_path):
    tables = atoms()
    repeated = tables["nodes"].graph_id % 2
    mistyped = repeated.mask(repeated.index == 0, 1)
    for n, (change, names, unread) in enumerate(
        [
            ({"label": repeated}, ["x", "y", "z"], []),
            ({"y": mistyped, "label": range(60)}, ["x", "z"], ["label"]),
        ]
    ):
        nodes = tables["nodes"].assign(**change)
        _, shards = read(write_tables(tmp_path / str(n), tables | {"nodes": nodes}))
        assert [shards.manifest.preprocessing[key] for key in ("names", "unread")] == [
            names,
            unread,
        ]


def test_a_model_that_kept_no_names_gets_the_columns_that_it_was_trained_on(tmp_path):
    tables = atoms()
    data = write_tables(tmp_path / "data", tables)
    pretrain(data, "flat", data__feature_columns=["x", "z"], **QUICK)
    contraray.load("flat").save(folder := tmp_path / "model")
    saved = json.loads((folder / "encoder.json").read_text())
    for key in ("names", "unread", "data"):
        del saved["towers"]["graph"]["preprocessing"][key]
    (folder / "encoder.json").write_text(json.dumps(saved))
    expected = embedded("flat", data, tmp_path)[0]
    np.testing.assert_array_equal(embedded(folder, data, tmp_path)[0], expected)


@pytest.mark.parametrize(
    ("columns", "told", "features", "label"),
    [
        ({"z": [1, 2], "y": [3, 4], "x": [5, 6]}, {}, ["z", "y", "x"], None),
        ({"x": [1, 2], "y": [0.5, 4]}, {}, ["x", "y"], None),
        ({"x": [1, 2], "y": [0, 1]}, {}, ["x"], "0"),
        ({"x": [1, 2], "y": [3, 4], "z": [5, 6]}, {"data__label_column": "y"}, ["x", "z"], "3"),
    ],
)
def test_the_nodes_of_one_graph_have_coordinates(columns, told, features, label):
    table, shards = read({"nodes": {"id": [0, 1]} | columns, "edges": [(0, 1)]}, **told)
    assert shards.manifest.preprocessing["columns"] == [features]
    assert table["label"][0].as_py() == label


def test_nodes_are_dicts_with_any_keys_or_a_frame_with_an_index():
    rows = [{"id": 5, "mass": 1}, {"id": 6, "mass": 2, "label": "a"}]
    for nodes in (rows, pd.DataFrame(rows).set_index("id")):
        table, shards = read({"nodes": nodes, "edges": [(5, 6)]})
        assert table["label"].to_pylist() == [None, "a"]
        assert Store(shards.folder).values.tolist() == [[1], [2]]


def test_small_graphs_come_in_a_frame_a_batch_or_alone(tmp_path):
    graphs = [{key: g[key] for key in ("id", "x", "edges", "label")} for g in molecules(12)[:-1]]
    model = contraray.load(pretrain(pd.DataFrame(graphs), "framed", **QUICK).model_uri)
    expected = model.embed(graphs)
    pd.DataFrame(graphs).to_parquet(tmp_path / "a.parquet")
    batch = Batch.from_data_list(
        [Data(torch.tensor(g["x"]), torch.tensor(g["edges"]).T) for g in graphs]
    )
    frame = pd.read_parquet(tmp_path / "a.parquet")
    for data in (frame, frame.set_index("id"), pa.Table.from_pylist(graphs), batch):
        assert kind_of(data, settings.Data()) == "graph"
        np.testing.assert_allclose(model.embed(data), expected, atol=1e-5)
        np.testing.assert_allclose(embedded(model, data, tmp_path)[0], expected, atol=1e-5)
    np.testing.assert_allclose(embedded(model, graphs[0], tmp_path)[0], expected[:1], atol=1e-5)
    counts = pd.DataFrame({"edges": [3, 4], "density": [0.5, 0.2]})
    assert kind_of(counts, settings.Data()) == "vector"
