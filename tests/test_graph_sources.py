"""Every way to give graphs yields the same graphs, and a wrong one is named."""

import collections
import contextlib
import functools
import http.server
import os
import pickle
import shutil
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data, InMemoryDataset

from contraray.errors import InputError
from contraray.modalities.graph import records
from contraray.modalities.node.store import Store
from graphs import communities, molecules, ratings, write_lines, write_tables
from reading import as_csv, saved
from runs import prepared

pytestmark = pytest.mark.integration

GRAPHS = [
    {"edges": [[0, 1], [1, 2]], "node_labels": [5, 6, 5, 7], "x": [[1], [2], [3], [4]], "y": -1},
    {"edges": [[0, 1]], "node_labels": [6, 6], "x": [[5], [6]], "y": 1},
    {"edges": [], "node_labels": [7], "x": [[7]], "y": 1},
]
TU = {
    "A": "1, 2\n2, 1\n3, 2\n3, 3\n5, 6\n5, 6\n",
    "graph_indicator": "1\n1\n1\n1\n2\n2\n3\n",
    "graph_labels": "-1\n1\n1\n",
    "node_labels": "5\n6\n5\n7\n6\n6\n7\n",
    "node_attributes": "1.0\n2\n3\n4\n5\n6\n7\n",
}


def read(data, **settings):
    _, shards = prepared(data, **settings)
    return pa.concat_tables(shards.head("train", 10**6)).sort_by("order"), shards


def tu(root, files=TU, name="TOY"):
    (root / "raw").mkdir(parents=True)
    for kind, text in files.items():
        (root / "raw" / f"{name}_{kind}.txt").write_text(text, newline="\r\n")
    return root


def parquet(root):
    pq.write_table(pa.Table.from_pylist(GRAPHS), root / "graphs.parquet")
    return root / "graphs.parquet"


def linked(root, far="b"):
    nodes = {"Graph ID": list("ppqpqrp"), "node": list("abacbad")}
    nodes |= {"type": [5, 6, 6, 5, 6, 7, 7], "mass": [1, 2, 5, 3, 6, 7, 4]}
    edges = {"Graph ID": list("qpp"), "from": list("aac"), "to": [far, "b", "b"]}
    tables = {"nodes": nodes, "edges": edges, "graphs": {"graph": list("pqr"), "y": [-1, 1, 1]}}
    return write_tables(root, {name: pd.DataFrame(table) for name, table in tables.items()})


def pyg(_):
    return [
        Data(
            torch.tensor(g["x"]),
            torch.tensor(g["edges"]).view(-1, 2).T,
            y=torch.tensor([g["y"]]),
            node_labels=torch.tensor(g["node_labels"]),
        )
        for g in GRAPHS
    ]


def pyg_dataset(root):
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate(pyg(root))
    return dataset


def named_nodes(root):
    rows = [
        g
        | {
            "nodes": list("wxyz")[: len(g["x"])],
            "edges": [["wxyz"[n] for n in e] for e in g["edges"]],
        }
        for g in GRAPHS
    ]
    return write_lines(root / "graphs.ndjson", rows)


@pytest.mark.parametrize("make", [tu, parquet, linked, pyg, pyg_dataset, named_nodes])
def test_each_source_gives_the_same_small_graphs(make, tmp_path):
    table, _ = read(make(tmp_path))
    assert table["nodes"].to_pylist() == [4, 2, 1]
    assert table["ends"].to_pylist() == [[0, 1, 1, 2], [0, 1], []]
    assert table["node_values"].to_pylist() == [[1, 2, 3, 4], [5, 6], [7]]
    assert table["label"].to_pylist() == ["-1", "1", "1"]
    assert table["node_kinds"].to_pylist() == [records.pack(g)[3].tolist() for g in GRAPHS]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(0, 9)), max_size=20))
def test_loops_repeats_and_directions_make_one_simple_graph(edges):
    graph = {"num_nodes": 6, "edges": [e[:2] for e in edges], "weights": [e[2] for e in edges]}
    row = dict(zip(records.SCHEMA.names, records.pack(graph), strict=True))
    expected = collections.defaultdict(int)
    for first, second, weight in edges:
        if first != second:
            pair = min(first, second), max(first, second)
            expected[pair] = max(expected[pair], weight)
    pairs = map(tuple, row["ends"].reshape(-1, 2).tolist())
    assert dict(zip(pairs, row["weights"].tolist(), strict=True)) == expected


def test_a_bad_graph_is_listed_and_the_rest_are_used(tmp_path):
    graphs = molecules(20)
    graphs[3]["x"][0][0] = float("nan")
    graphs[5] = {"id": "g5", "edges": [[0, 1]]}
    file = write_lines(tmp_path / "a.jsonl", graphs)
    file.write_text(file.read_text() + '\n{"edges": [[0,\n')
    table, shards = read(file)
    reasons = {bad["id"]: bad["reason"] for bad in shards.skipped()}
    assert len(table) == 18 and list(reasons) == ["g3", "g5", "20"]
    assert "NaN" in reasons["g3"] and "num_nodes" in reasons["g5"] and "not JSON" in reasons["20"]


def test_graphs_with_no_features_get_their_degrees(tmp_path):
    bare = tu(tmp_path, {kind: TU[kind] for kind in ("A", "graph_indicator")})
    table, shards = read(bare, graph__degrees=False)
    features = shards.feed().collate(table)["features"]
    assert features[:, :-1].argmax(1).tolist() == [1, 2, 1, 0, 1, 1, 0]


def planetoid(root, graph=None, name="toy"):
    """Node 4 is in no matrix, and the test nodes are listed out of order."""
    x, y = np.arange(12.0).reshape(6, 2), np.eye(2)[[0, 1, 0, 1, 0, 1]]
    files = {
        "y": y[:2],
        "allx": scipy.sparse.csr_matrix(x[:3]),
        "ally": y[:3],
        "tx": scipy.sparse.csr_matrix(x[[5, 3]]),
        "ty": y[[5, 3]],
        "graph": graph or collections.defaultdict(list, {0: [1, 1], 1: [0], 2: [2, 5], 4: [3]}),
    }
    root.mkdir(exist_ok=True)
    for kind, content in files.items():
        (root / f"ind.{name}.{kind}").write_bytes(pickle.dumps(content, protocol=4))
    (root / f"ind.{name}.test.index").write_text("5\n3\n")
    return root


def edges_of(data, **settings):
    table, shards = read(data, **settings)
    store, ids = Store(shards.folder), table["id"].to_pylist()
    rows = zip(np.repeat(ids, store.counts), store.neighbours, store.weights, strict=True)
    return {(a, ids[b]): weight for a, b, weight in rows}, table, store


def test_planetoid_keeps_its_split_and_its_featureless_nodes(tmp_path):
    edges, table, store = edges_of(planetoid(tmp_path))
    assert {"".join(pair) for pair in edges} == {"01", "10", "25", "52", "34", "43"}
    assert table["split"].to_pylist() == ["train", "train", "validation", "test", None, "test"]
    assert table["label"].to_pylist() == ["0", "1", "0", "1", None, "1"]
    assert store.values[:, 1].tolist() == [1, 3, 5, 7, 0, 11]


class _Runs:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return os.mkdir, (str(self.file),)


def test_a_planetoid_pickle_runs_no_code(tmp_path):
    with pytest.raises(InputError, match=r"ind.toy.graph .* asks for posix.mkdir"):
        read(planetoid(tmp_path / "data", _Runs(tmp_path / "ran")))
    assert not (tmp_path / "ran").exists()


NODES = "ID;Size;Name;Class\n007;1,5;Ann;a\n7;2;Bo;b\n;;;\nNA;3;Cy;a\nalone;4;Di;\n"
EDGES = "Who knows whom,,\nFrom,To,Weight\n007,7,1\n7,007,3\nNA,NA,1\n\nNA,7,2\n"
EXPECTED = {("007", "7"): 3, ("7", "007"): 3, ("7", "NA"): 2, ("NA", "7"): 2}


def csv_files(root, nodes=NODES, edges=EDGES):
    (root / "people.csv").write_text(nodes, "utf-8-sig")
    (root / "ties.CSV").write_text(edges)
    return [root / "ties.CSV", root / "people.csv"]


def frames(_):
    nodes = {"id": ["007", "7", "NA", "alone"], "x": [[1.5], [2], [3], [4]], "y": [*"aba", None]}
    return {"nodes": pd.DataFrame(nodes), "edges": [("007", "7", 3), ("7", "NA", 2)]}


@pytest.mark.parametrize("make", [csv_files, lambda root: csv_files(root)[0].parent, frames])
def test_tables_as_people_save_them_give_one_graph_under_its_own_ids(make, tmp_path):
    edges, table, store = edges_of(make(tmp_path))
    assert edges == EXPECTED and table["id"].to_pylist() == ["007", "7", "NA", "alone"]
    assert store.values.tolist() == [[1.5], [2], [3], [4]]
    assert table["label"].to_pylist() == ["a", "b", "a", None]


def test_a_pyg_graph_keeps_its_masks_its_edge_features_and_its_many_labels():
    masks = {"train_mask": torch.tensor([1, 0, 0]), "test_mask": torch.tensor([0, 0, 1])}
    graph = Data(
        edge_index=torch.tensor([[0], [1]]),
        edge_attr=torch.tensor([[4.0, 5.0]]),
        y=torch.tensor([[1, 0, 1], [0, 1, 0], [0, 0, 0]]),
        num_nodes=3,
        **masks,
    )
    _, table, store = edges_of(graph)
    assert table["label"].to_pylist() == ["0|2", "1", None]
    assert table["split"].to_pylist() == ["train", None, "test"]
    assert store.edge_values[store.edge_rows].tolist() == [[4, 5], [4, 5]]


def test_a_bare_edge_list_orders_its_nodes_by_number(tmp_path):
    (file := tmp_path / "a.edges").write_text("# A comment\n10 2\n2\t1\n1 10\n30 1\n")
    edges, table, _ = edges_of(file, data__holdout=0)
    assert table["id"].to_pylist() == ["1", "2", "10", "30"] and len(edges) == 8


def test_users_and_items_have_separate_ids_and_held_out_edges_are_in_no_row(tmp_path):
    listed = ratings()
    edges, table, store = edges_of(write_tables(tmp_path, {"ratings": listed}))
    ids = table["id"].to_pylist()
    held_out = {(ids[user], ids[item]) for user, item in store.held_out}
    kept = {pair for pair in edges if pair[0].startswith("user:")}
    given = {(f"user:{u}", f"item:{i}") for u, i in zip(listed.userId, listed.movieId, strict=True)}
    assert kept | held_out == given and not kept & held_out and store.users == 60
    assert len(edges) == 2 * len(kept) and 0.07 < len(held_out) / len(given) < 0.13


def two_sets(root):
    return tu(root / "a").parent if tu(root / "b", name="OTHER") else None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda root: tu(root, TU | {"A": "1, 9\n"}), "TOY_A.txt has an edge to node 9"),
        (lambda root: tu(root, TU | {"A": "1, 5\n"}), "joins nodes 1 and 5, of different graphs"),
        (lambda root: tu(root, TU | {"node_labels": "1\n"}), "node_labels.txt has 1 lines for 7"),
        (two_sets, "holds several sets"),
        (lambda root: linked(root, "z"), "edges.csv has an edge to node z of graph q"),
        (
            lambda root: write_lines(root / "a.jsonl", [GRAPHS[1] | {"edges": [[0, 2]]}]),
            "a.jsonl, record 0: an edge leads to node 2",
        ),
        (
            lambda root: write_lines(root / "a.jsonl", [GRAPHS[0], GRAPHS[2] | {"x": [[1, 2]]}]),
            "graph 0 has 1 feature.* graph 1 has 2",
        ),
        (lambda root: csv_files(root, edges=EDGES + "7,8,1\n"), 'ties.CSV has an edge to node "8"'),
        (lambda root: csv_files(root, edges=EDGES + "7,NA,-1\n"), 'ties.CSV has a "Weight" that'),
        (lambda root: csv_files(root, NODES + "7;2;Ed;b\n"), 'list "7" twice'),
        (lambda root: csv_files(root, NODES + "8;;Ed;b\n"), 'Node "8" .* missing.*"Size"'),
        (lambda root: csv_files(root, NODES + "8;x;Ed;b\n"), 'not every cell of "Size"'),
        (
            lambda root: write_tables(root, {"a": ratings(), "b": ratings().assign(tag="x")}),
            "edges of different kinds. Name one",
        ),
    ],
)
def test_a_wrong_graph_is_refused_with_its_file_and_cause(make, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(make(tmp_path))


def test_a_changed_graph_is_not_served_from_the_cache(tmp_path):
    graph = communities()
    before = len(edges_of(write_tables(tmp_path, graph))[0])
    after = len(edges_of(write_tables(tmp_path, graph | {"edges": graph["edges"][1:]}))[0])
    assert after == before - 2


@contextlib.contextmanager
def serving(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_sets_are_fetched_by_name_once(tmp_path, monkeypatch):
    shutil.make_archive(planetoid(tmp_path, name="cora") / "MUTAG", "zip", tu(tmp_path / "tu"))
    with serving(tmp_path) as url:
        monkeypatch.setattr("contraray.modalities.graph.sources.TU_URL", url)
        monkeypatch.setattr("contraray.modalities.node.from_planetoid.URL", url)
        assert [len(read(name)[0]) for name in ("mutag", "Cora")] == [3, 6]
        with pytest.raises(InputError, match=r"NONE can't be downloaded.*404"):
            read("tu:NONE")
    assert len(read("MUTAG")[0]) == 3


ids = st.text("07a文 ,;", min_size=1, max_size=3).map(str.strip).filter(bool)


@settings(max_examples=8)
@given(st.lists(st.tuples(ids, ids), max_size=8), st.sampled_from(",;\t"))
def test_any_ids_in_a_table_of_edges_give_that_graph(tmp_path_factory, listed, separator):
    listed = [("007", "7"), *listed]
    text = as_csv([("Source", "Target"), *listed], delimiter=separator)
    edges, table, _ = edges_of(
        saved(tmp_path_factory.mktemp("edges"), "a.csv", text), data__holdout=0
    )
    assert edges.keys() == {(a, b) for ends in listed for a, b in (ends, ends[::-1]) if a != b}
    assert set(table["id"].to_pylist()) == {end for ends in listed for end in ends}
