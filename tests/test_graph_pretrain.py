"""The whole job on graphs and on nodes, and what users do with its result."""

import json
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict
from sklearn.svm import SVC
from torch_geometric.nn import GCN, global_mean_pool

import contraray
from contraray.contrast.rows import Comparison, Rows
from contraray.environment import tracking_uri
from contraray.evaluation import svm
from contraray.evaluation.links import link_scores
from contraray.method import Step
from contraray.storage import Location
from contraray.training.checkpoints import Checkpoints
from contraray.workflows.embed import embed
from contraray.workflows.probe import probe
from graphs import communities, molecules, ratings, write_lines, write_tables
from runs import job_for, pretrain, published, vectors_in
from support import Silent, as_flags, assert_identical, cli, state_of

pytestmark = pytest.mark.integration

SMALL = {"encoder.options.width": 16}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("graphs")
    return {
        "graph": write_lines(root / "molecules.jsonl", molecules(80)),
        "node": write_tables(root / "people", communities()),
        "ratings": write_tables(root / "ratings", {"ratings": ratings()}),
    }


@pytest.fixture(scope="module")
def runs(files):
    return {
        kind: pretrain(data, kind, train__max_steps=60, **SMALL) for kind, data in files.items()
    }


def assert_same_vectors(found, expected):
    assert list(found) == list(expected)
    np.testing.assert_allclose([*found.values()], [*expected.values()], atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "score", "least"),
    [("graph", "svm", 0.85), ("node", "linear", 0.9), ("ratings", "recall_at_20", 0.7)],
)
def test_each_score_has_its_baselines_and_the_verdict_follows_them(runs, kind, score, least):
    result = runs[kind]
    trained, *baselines = (result.metrics[score + end] for end in ("", "_untrained", "_raw"))
    assert trained > least and result.health == "ok"
    assert any("did not beat" in note for note in result.notes) == (trained <= max(baselines))
    assert result.metrics["head_similarity_gap"] > result.metrics["head_similarity_gap_untrained"]
    assert "two views, joined" in Path(result.report).read_text()
    if kind == "ratings":
        assert result.metrics["recall_at_20_popularity"] < 0.3
    else:
        assert {"nmi_raw", "ari_untrained", f"{score}_validation"} <= result.metrics.keys()


def test_every_interface_gives_the_last_checkpoints_graph_embeddings(runs, files, tmp_path):
    graphs, model = molecules(80), contraray.load("graph")
    saved = state_of(runs["graph"].model_dump())
    assert_identical(
        {f"method.towers.{k}": v for k, v in model.towers.state_dict().items()},
        {k: v for k, v in saved.items() if k.startswith("method.towers.")},
    )
    expected = published(runs["graph"], tmp_path)
    embed("graph", files["graph"], tmp_path / "out.parquet")
    assert_same_vectors(vectors_in(tmp_path / "out.parquet"), expected)
    mlflow.set_tracking_uri(tracking_uri())
    pyfunc = mlflow.pyfunc.load_model(runs["graph"].model_uri)
    for found in (
        model.embed(graphs),
        np.concatenate([model.embed(graph) for graph in graphs]),
        pyfunc.predict(graphs),
        pyfunc.predict(pd.DataFrame(graphs)),
        pyfunc.predict(list(map(json.dumps, graphs))),
    ):
        np.testing.assert_allclose(found, [*expected.values()], atol=1e-4)


def test_an_unseen_label_is_embedded_and_a_wrong_width_is_refused(runs):
    model, graph = contraray.load("graph"), molecules(2, seed=9)[0]
    first, second = (graph | {"node_labels": [kind] * len(graph["x"])} for kind in ("Xe", "Kr"))
    np.testing.assert_array_equal(model.embed(first), model.embed(second))
    with pytest.raises(contraray.InputError, match=r"3 feature.* each node.* takes 2"):
        model.embed(graph | {"x": np.ones((len(graph["x"]), 3))})


@pytest.mark.parametrize("recipe", [None, "grace"])
def test_every_interface_embeds_a_changed_graph_under_its_ids(recipe, files, tmp_path):
    result = pretrain(files["node"], f"changed-{recipe}", recipe, **SMALL)
    graph, model, expected = (
        communities(),
        contraray.load(result.model_uri),
        published(result, tmp_path),
    )
    assert_same_vectors(model.embed_by_id(graph), expected)

    # A twin of the isolated node, with the rows and columns in another order.
    nodes = pd.concat([graph["nodes"], graph["nodes"][-1:].assign(id="new")]).iloc[::-1, ::-1]
    changed = {"nodes": nodes, "edges": graph["edges"][::-1]}
    expected = dict(reversed((expected | {"new": [*expected.values()][-1]}).items()))
    embed(result.model_uri, write_tables(tmp_path / "changed", changed), tmp_path / "out.parquet")
    assert_same_vectors(vectors_in(tmp_path / "out.parquet"), expected)
    mlflow.set_tracking_uri(tracking_uri())
    pyfunc = mlflow.pyfunc.load_model(result.model_uri)
    answer = pyfunc.predict({name: frame.to_dict("records") for name, frame in changed.items()})
    assert_same_vectors(dict(zip(answer["id"], answer["embedding"], strict=True)), expected)
    with pytest.raises(ValueError, match="as its tables"):
        pyfunc.predict([str(files["node"])])
    with pytest.raises(
        contraray.InputError, match='no column "f0", which the encoder was trained on'
    ):
        model.embed(graph | {"nodes": graph["nodes"].drop(columns="f0")})


def test_learned_ids_say_that_they_cannot_embed_a_new_node(runs):
    assert any("can't embed unseen nodes" in note for note in runs["ratings"].notes)
    model, listed = contraray.load("ratings"), ratings()
    assert "item:7" in model.embed_by_id(listed[:-5])
    with pytest.raises(contraray.InputError, match=r'unseen nodes.* "user:999"'):
        model.embed(pd.concat([listed, listed[:1].assign(userId=999)]))


def test_a_graph_with_only_edges_is_scored_on_links_and_embeds_new_nodes():
    edges = communities()["edges"]
    result = pretrain({"edges": edges}, "bare", train__max_steps=60, **SMALL)
    assert result.metrics["link_auc"] > 0.68 and "linear" not in result.metrics
    assert "new" in contraray.load("bare").embed_by_id({"edges": [("n0", "new"), ("n0", "n7")]})


def test_many_labels_are_scored_by_f1(runs, tmp_path):
    graph = communities()
    graph["nodes"]["label"] += np.where(graph["nodes"]["label"] == "c0", "", "|other")
    scores = probe("node", write_tables(tmp_path, graph), in_process=True)
    assert scores.metrics["f1_micro"] > 0.9 and scores.metrics["f1_macro_raw"] > 0.85


def test_graphs_with_a_test_split_are_not_trained_on_it():
    graphs = [g | {"split": "test" if n < 20 else "train"} for n, g in enumerate(molecules(80))]
    result = pretrain(graphs, "split", **SMALL)
    assert result.table[0][0] == "on 20 test records" and result.metrics["svm"] > 0.75


@pytest.mark.parametrize(
    ("kind", "recipe", "settings"),
    [
        ("graph", "cuco", {"train.micro_batch": 16}),
        ("graph", "simgrace", {}),
        ("graph", "moco", {"train.precision": "bf16"}),
        ("graph", "instdisc", {"encoder.name": "gat"}),
        ("node", "dgi", {}),
        ("node", "gca", {"node.fanout": 4, "train.precision": "bf16"}),
        ("ratings", "gdcl", {}),
    ],
)
def test_each_recipe_resumes_to_the_same_weights(files, kind, recipe, settings, tmp_path):
    job = job_for(
        files[kind],
        recipe,
        train__max_steps=30,
        train__epochs=99,
        train__batch_size=64,
        **SMALL | settings,
    )
    states = []
    for name, stops in {"whole": [None], "cut": [10, 20, None]}.items():
        own = type(job)(job.config, job.shards, Checkpoints(Location.of(tmp_path / name)))
        for stop in stops:
            own.run(Silent(stop))
        states.append(own.checkpoints.latest().tensors)
    assert own.checkpoints.steps() == [10, 20, 30]
    assert_identical(*states)


@pytest.mark.alone
@pytest.mark.parametrize("kind", ["graph", "node"])
def test_two_ray_workers_repeat_their_weights_whatever_the_labels(kind, files, tmp_path):
    if kind == "graph":
        other = write_lines(tmp_path / "a.jsonl", [g | {"label": 1} for g in molecules(80)])
    else:
        graph = communities()
        other = write_tables(tmp_path, graph | {"nodes": graph["nodes"].assign(label=1)})
    settings = SMALL | {"train.max_steps": 20, "cluster.workers": 2, "cluster.device": "cpu"}
    states = []
    for data, views_in in ((files[kind], "tasks"), (other, "worker")):
        flags = as_flags(settings | {"cluster.views_in": views_in})
        done = cli("pretrain", data, "--name", f"ray-{kind}", "--json", *flags)
        assert done.returncode == 0 and f'recipe "{kind}"' in done.stderr, done.stderr
        states.append(state_of(json.loads(done.stdout)))
    assert_identical(*states)


def test_the_loss_over_many_nodes_takes_no_square_of_memory(tmp_path):
    """All the similarities of 12,000 nodes' two views would take 2.1 GiB."""
    script = """if True:
        import resource, numpy as np, runs, torch
        from contraray.method import Step
        from contraray.training.loop import backward
        ends = np.random.default_rng(0).integers(12_000, size=(2, 30_000))
        graph = {"edge_index": ends, "x": np.random.rand(12_000, 4)}
        sizes = {"encoder.options.width": 8, "encoder.head": [8], "train.batch_size": 12_000}
        job = runs.job_for(graph, "grace", **sizes)
        method, stream = job.method(), job.stream(0, 1)
        batch = stream.deliver(next(stream.batches(range(1))), torch.device("cpu"))
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        backward(method, batch, Step(0, 0), job.config.train)
        print(len(batch.ids), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parent)
    rows, kibibytes = map(int, printed.split())
    assert rows == 12_000 and kibibytes < 200 * 1024


class Pooled(GCN):
    def __init__(self, features):
        super().__init__(features, 8, 2)

    def forward(self, x, edge_index, batch=None):
        nodes = super().forward(x, edge_index)
        return nodes if batch is None else global_mean_pool(nodes, batch)


@pytest.mark.parametrize("kind", ["graph", "node"])
def test_a_users_pyg_model_is_an_encoder(kind, files):
    result = pretrain(files[kind], f"own-{kind}", encoder__name="test_graph_pretrain:Pooled")
    items = molecules(240) if kind == "graph" else communities()
    assert contraray.load(result.model_uri).embed(items).shape == (240, 8)


def test_users_and_items_are_never_debiased_against_each_other(files):
    job = job_for(files["ratings"], "gdcl", selection__debias__confidence=0, **SMALL)
    debias, stream = job.method().selection, job.stream(0, 1)
    batch = next(stream.batches(range(1)))
    rows = Rows.of(torch.ones(len(batch.ids), debias.head.centres.shape[1]), batch)
    comparison = Comparison(rows, rows.vectors, rows)
    debias(comparison, Step(0, 0.9))
    debias.after_step(Step(0, 0.9))
    (rule,) = debias.rules(comparison, [], True, Step(1, 0.9))
    weights = rule(torch.empty(len(batch.ids), len(batch.ids)), slice(None), slice(None))
    assert torch.equal(weights < 1, batch.groups[:, None] == batch.groups) and (weights == 1).any()


def test_the_svm_protocol_is_scikit_learns_nested_cross_validation():
    random = np.random.default_rng(0)
    labels = np.arange(120) % 3
    x = random.normal(size=(120, 5)) + labels[:, None] * 0.4
    folds = [StratifiedKFold(count, shuffle=True, random_state=0) for count in (3, 10)]
    search = GridSearchCV(
        SVC(gamma=1 / x.var(0).sum()), {"C": [0.1, 1, 10, 100, 1000]}, cv=folds[0]
    )
    expected = cross_val_predict(search, x, labels, cv=folds[1]) == labels
    assert (svm.cross_validated(svm.rbf_kernel(torch.tensor(x)), labels, 0) == expected).all()


def test_recall_ranks_every_unseen_item(files, monkeypatch):
    monkeypatch.setattr("contraray.evaluation.links._ITEMS_AT_ONCE", 70)
    store = job_for(files["ratings"]).shards.feed().links
    vectors = torch.randn(len(store), 4, generator=torch.Generator().manual_seed(0))
    recalls = []
    for user in np.unique(store.held_out[:, 0]):
        seen = set(store.neighbours[store.offsets[user] : store.offsets[user + 1]])
        unseen = sorted(
            set(range(60, len(store))) - seen, key=lambda i: -vectors[i] @ vectors[user]
        )
        recalls.append(np.isin(store.held_out[store.held_out[:, 0] == user, 1], unseen[:20]).mean())
    (score,) = link_scores(store, store.held_out, lambda _, nodes: vectors[nodes], 0)
    assert score.values["trained"] == pytest.approx(np.mean(recalls))


@pytest.mark.parametrize("kind", ["graph", "node"])
def test_preview_and_dry_run_need_no_training(kind, files, tmp_path):
    from PIL import Image

    from contraray.workflows.configure import configure
    from contraray.workflows.dry_run import dry_run
    from contraray.workflows.prepare import preview

    config = configure(files[kind], "graphcl" if kind == "graph" else "grace", {"data.seed": 5})
    assert preview(files[kind], config, tmp_path / "a.png", 3)["records"] == 3
    first, second = np.split(np.asarray(Image.open(tmp_path / "a.png"))[:, -200:], 2, axis=1)
    assert (first != second).any()
    assert (
        dry_run(files[kind], config, True)["cache"]["train_records"]
        == {"graph": 80, "node": 240}[kind]
    )


def test_a_model_reads_a_new_graph_by_the_columns_that_it_was_trained_on(tmp_path):
    graph = communities()
    nodes = graph["nodes"].rename(columns={"id": "who"}).assign(team=np.arange(240) % 3)
    edges = graph["edges"].set_axis(["a", "b", "calls"], axis=1)
    folder = write_tables(tmp_path / "data", {"nodes": nodes, "edges": edges})
    names = {"id": "who", "label": "team", "source": "a", "target": "b", "weight": "calls"}
    result = pretrain(folder, "named", **SMALL, **{f"data.{k}_column": v for k, v in names.items()})
    assert "Its features are the columns f0, f1, f2, f3, f4, f5." in result.notes
    embed("named", folder, tmp_path / "out.parquet")
    for found in (
        contraray.load("named").embed_by_id(folder),
        vectors_in(tmp_path / "out.parquet"),
    ):
        assert_same_vectors(found, published(result, tmp_path))


def test_small_graphs_find_their_nodes_columns_by_name(tmp_path):
    random, graphs = np.random.default_rng(0), np.arange(30)
    nodes = pd.DataFrame({"graph_id": graphs.repeat(2), "node_id": ["a", "b"] * 30})
    nodes = nodes.assign(mass=random.uniform(9, 99, 60), charge=random.normal(size=60), lab="Oslo")
    edges = pd.DataFrame({"graph_id": graphs, "source": "a", "target": "b"})

    def saved(name, table):
        (folder := tmp_path / name).mkdir()
        table.to_csv(folder / "nodes.csv", index=False)
        edges.to_csv(folder / "edges.csv", index=False)
        return folder

    def embedded(folder):
        contraray.embed(result.model_uri, folder, file := tmp_path / "out.parquet", in_process=True)
        return vectors_in(file)

    usual, turned = saved("usual", nodes), saved("turned", nodes.iloc[:, ::-1])
    result = pretrain([usual, turned], "by-name", train__max_steps=2)
    means = contraray.load(result.model_uri).tower.plan.preprocessing["nodes"]["mean"]
    np.testing.assert_allclose(means, [nodes.mass.mean(), nodes.charge.mean()], rtol=1e-4)
    assert "columns mass, charge. It does not read lab." in " ".join(result.notes)
    np.testing.assert_equal(embedded(turned), embedded(usual))
    with pytest.raises(contraray.InputError, match='no column "mass"'):
        embedded(saved("renamed", nodes.rename(columns={"mass": "size"})))
