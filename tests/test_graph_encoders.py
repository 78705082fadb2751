"""The layers against PyG's own message passing, and each way of encoding against the others."""

from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch_geometric import nn as pyg

from contraray import distributed
from contraray.config.graph import NodeViews
from contraray.contrast.pairings import perturbed_weights
from contraray.method import Step
from contraray.modalities.graph.adjacency import Adjacency, Edges
from contraray.modalities.graph.layers import build_layer
from contraray.modalities.graph.views import Packed
from contraray.modalities.node import encoders
from contraray.modalities.node.views import Views
from contraray.networks.activations import Elu, Prelu
from contraray.networks.sparse import Sparse
from contraray.towers import first_tower
from contraray.training.loop import backward, synchronised
from graphs import communities, molecules, ratings, write_lines, write_tables
from runs import first_batch, job_for
from support import gradients, on_ranks

KINDS = ["gin", "gcn", "sage", "gat", "lightgcn"]


@given(st.integers(0, 9), st.integers(1, 9), st.integers(0, 99))
def test_a_sparse_product_is_the_dense_one_with_its_gradient(rows, width, seed):
    torch.manual_seed(seed)
    full = (torch.randn(rows, width) * (torch.rand(rows, width) < 0.4)).double()
    packed = full.to_sparse_csr()
    sparse = Sparse(packed.crow_indices(), packed.col_indices(), packed.values(), width)
    dense = torch.randn(width, 3, dtype=torch.float64, requires_grad=True)
    results = [matrix @ dense for matrix in (sparse, full)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(x.sin().sum(), dense) for x in results))


@pytest.mark.parametrize("kind", ["gin", "gine", "gcn", "sage", "gat"])
def test_a_layer_is_pygs_own(kind):
    torch.manual_seed(0)
    first, second = np.array([[0, 0, 1, 2], [1, 2, 2, 4]])
    weights = np.array([0.5, 1, 2, 1] if kind == "gcn" else [1] * 4, np.float32)
    features = torch.randn(4, 2 * (kind in ("gine", "gat"))).numpy()
    edges = Edges(first, second, weights, features).both_ways()
    ours = build_layer(kind.replace("gine", "gin"), 3, 4, features.shape[1], 2, nn.ReLU())
    theirs = {
        "gin": lambda: pyg.GINConv(ours.nn),
        "gine": lambda: pyg.GINEConv(ours.nn, edge_dim=2),
        "gcn": lambda: pyg.GCNConv(3, 4),
        "sage": lambda: pyg.SAGEConv(3, 4),
        "gat": lambda: pyg.GATConv(3, 2, 2, edge_dim=2, fill_value=0),
    }[kind]()
    state = ours.state_dict()
    theirs.load_state_dict(state | ({"lin.weight": state["lin.weight"].T} if kind == "gcn" else {}))
    extra = [edges.weights] if kind == "gcn" else [edges.features] if features.size else []
    x = torch.randn(5, 3, requires_grad=True)
    results = [
        ours(x, Adjacency.of(edges.compressed(5))),
        theirs(x, torch.tensor(np.stack(edges[:2])), *map(torch.tensor, extra)),
    ]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in results))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("readout", ["sum", "mean", "root"])
def test_a_graphs_embedding_depends_on_neither_its_batch_nor_its_numbering(kind, readout):
    graphs = molecules(12)
    options = {"width": 8, "norm": "layer", "readout": readout}
    tower = first_tower(job_for(graphs, encoder={"name": kind, "options": options}).method().towers)

    def packed(some):
        return Packed.of(tower.modality.collate(pa.concat_tables(tower.modality.pack(some, None))))

    one = graphs[3]
    backwards = one | {name: one[name][::-1] for name in ("x", "node_labels")}
    backwards["edges"] = (len(one["x"]) - 1 - np.array(one["edges"])).tolist()
    view = packed(graphs).view()
    together = tower.encoder(view)
    torch.testing.assert_close(tower.encoder(packed([backwards]).view()), together[3:4])
    torch.testing.assert_close(tower.encoder(packed(graphs).padded_view()), together)
    pieces = [tower.encoder(chunk) for chunk in tower.modality.chunks(view, 5)]
    torch.testing.assert_close(torch.cat(pieces), together)


def with_edge_features():
    graph = communities()
    return graph | {
        "edges": graph["edges"].assign(features=[[w, 1 - w] for w in graph["edges"].weight])
    }


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "data", [with_edge_features, partial(communities, words=True), lambda: {"edges": ratings()}]
)
def test_sampling_every_neighbour_and_going_layer_by_layer_are_the_whole_graph(
    kind, data, monkeypatch
):
    options = {"width": 8, "layers": 3, "join": kind == "gin", "project": kind == "sage"}
    job = job_for(data(), encoder={"name": kind, "options": options})
    encoder, graph = first_tower(job.method().towers).encoder.eval(), job.shards.feed().graph
    views, nodes = Views(graph, NodeViews()), np.array([239, 5, 100, 5, 17])
    results = [encoder(views.whole(nodes, 0)), encoder(views.sampled(nodes, 0, 3, 1000))]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)
    slopes = [torch.autograd.grad(y.sin().sum(), next(encoder.parameters())) for y in results]
    torch.testing.assert_close(*slopes, rtol=1e-2, atol=1e-3)

    monkeypatch.setattr(encoders, "WHOLE_GRAPH_EDGES", 0)
    monkeypatch.setattr(encoders, "_NUMBERS_IN_A_BLOCK", 20_000)
    with torch.no_grad():
        layered = encoders.embedder(encoder, graph)({"nodes": torch.tensor(nodes)})
    torch.testing.assert_close(layered, results[0], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("recipe", ["dgi", "graphcl-node"])
def test_local_global_is_its_formula(recipe):
    job = job_for(communities(), recipe, encoder__options__width=8)
    method, batch = job.method(), first_batch(job)
    clean, shuffled, *others = (method.towers["node"](view).double() for view in batch.views)
    assert len(others) == (0 if recipe == "dgi" else 2)
    summary = sum(nodes.mean(0).sigmoid() for nodes in others or [clean])
    logits = torch.cat([clean, shuffled]) @ method.weight.double() @ summary
    expected = F.binary_cross_entropy_with_logits(logits, (torch.arange(480) < 240).double())
    loss = method(batch, Step(0, 0))
    assert (loss.sum / loss.count).item() == pytest.approx(expected.item(), rel=1e-5)


def test_simgrace_perturbs_the_encoder_by_each_tensors_deviation_without_gradient():
    job = job_for(molecules(30), "simgrace", encoder__options__activation="prelu")
    towers, batch, seen = job.method().towers, first_batch(job), []
    layer, head = towers["graph"].encoder.network.layers[1].nn[0], towers["graph"].head[0]
    for module in (layer, head):
        module.register_forward_hook(lambda module, *_: seen.append(module.weight.clone()))
    before = {name: value.clone() for name, value in towers.state_dict().items()}
    (other,) = perturbed_weights(0.5, towers, batch, [1])
    assert other.vectors.isfinite().all() and not other.vectors.requires_grad
    assert ((seen[0] - layer.weight).std() / layer.weight.std()).item() == pytest.approx(
        0.5, rel=0.1
    )
    assert torch.equal(seen[1], head.weight)
    torch.testing.assert_close(towers.state_dict(), before, rtol=0, atol=0)


FLAT = {
    "encoder.head": [8],
    "encoder.options.width": 8,
    "encoder.options.norm": "layer",
    "train.batch_size": 50,
}
CASES = {
    "graphcl": ("graphs.jsonl", "graphcl", {}),
    "cuco": ("graphs.jsonl", "cuco", {"graph.views.add_edges": 0.2}),
    "simgrace": ("graphs.jsonl", "simgrace", {}),
    "node": ("nodes", None, {}),
    "grace": ("nodes", "grace", {}),
    "sampled gca": ("nodes", "gca", {"node.fanout": 3}),
    "sampled gdcl": ("nodes", "gdcl", {"node.fanout": 3, "encoder.options.project": False}),
    "sampled dgi": ("nodes", "graphcl-node", {"node.fanout": 3}),
    "simgrace on nodes": ("nodes", "simgrace", {}),
    "users and items": ("ratings", None, {}),
}


def every_gradient(folder):
    found = {}
    for name, (data, recipe, settings) in CASES.items():
        job = job_for(folder / data, recipe, **FLAT | settings)
        method, batch = job.method(), first_batch(job, distributed.rank(), distributed.world_size())
        totals, _ = backward(synchronised(method), batch, Step(3, 0.5), job.config.train)
        loss = float(totals[0] / totals[1])
        found[name] = loss, gradients(method), *distributed.gather(batch.ids)
    return found


def test_three_ranks_hold_the_records_and_get_the_gradient_of_one(tmp_path):
    write_lines(tmp_path / "graphs.jsonl", molecules(80))
    write_tables(tmp_path / "nodes", communities(words=True))
    write_tables(tmp_path / "ratings", {"ratings": ratings()})
    alone = every_gradient(tmp_path)
    assert all(any(g.abs().sum() > 0 for g in each[1].values()) for each in alone.values())
    for rank in on_ranks(3, partial(every_gradient, tmp_path), tmp_path):
        torch.testing.assert_close(rank, alone, rtol=2e-3, atol=2e-5)


@pytest.mark.parametrize(("own", "torchs"), [(Elu, torch.nn.ELU), (Prelu, torch.nn.PReLU)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_quick_activations_are_torchs(own, torchs, dtype):
    values = torch.randn(40, 9, generator=torch.Generator().manual_seed(0)) * torch.logspace(
        -3, 2, 9
    )
    found = []
    for module in (own().to(dtype), torchs().to(dtype)):
        rows = values.to(dtype, copy=True).requires_grad_()
        output = module(rows)
        found.append([output, *torch.autograd.grad(output.sum(), [rows, *module.parameters()])])
    torch.testing.assert_close(
        *found, **({"rtol": 0.016, "atol": 0.004} if dtype == torch.bfloat16 else {})
    )
