"""Views of small graphs and of nodes do what their papers say, whatever the batch."""

import collections

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csgraph

from contraray.config.graph import GraphViews, NodeViews
from contraray.modalities.graph.adjacency import Adjacency
from contraray.modalities.graph.views import Packed, perturbed
from contraray.modalities.node import importance
from contraray.modalities.node.graph import features_in
from contraray.modalities.node.views import Views
from contraray.networks.sparse import Sparse
from contraray.randomness import derive
from graphs import communities, molecules, ratings
from runs import prepared


@pytest.fixture(scope="module")
def pack():
    modality = prepared(molecules(40))[1].feed()
    return lambda graphs: Packed.of(modality.collate(pa.concat_tables(modality.pack(graphs, None))))


def matrix(view):
    return Adjacency.of(view).without_loops.dense().numpy()


def pairs(graphs):
    return set(zip(*(graphs.origin[end].tolist() for end in graphs.edges[:2]), strict=True))


rates = st.sampled_from([0, 0, 0.3, 1])
any_views = st.builds(
    GraphViews,
    **dict.fromkeys(GraphViews.model_fields.keys() - {"combine", "keep"}, rates),
    combine=st.sampled_from(["all", "one"]),
)


@given(any_views, st.integers(0, 99))
def test_a_view_keeps_graphs_apart_simple_and_above_the_floor(pack, settings, seed):
    graphs, keys = molecules(6, seed), derive(np.arange(6), seed)
    before = pack(graphs)
    untouched = before.features.copy()
    after = perturbed(before, keys, settings)
    links = matrix(after.view())
    assert (links == links.T).all() and len(pairs(after)) == len(after.edges.first)
    assert not links[after.owners[:, None] != after.owners].any() and not links.diagonal().any()
    assert (after.sizes >= settings.keep * before.sizes).all()
    np.testing.assert_array_equal(before.features, untouched)

    alone, own = perturbed(pack(graphs[4:5]), keys[4:5], settings), after.owners == 4
    np.testing.assert_array_equal(alone.features, after.features[own])
    np.testing.assert_array_equal(matrix(alone.view()), links[own][:, own])


@pytest.mark.parametrize(
    ("change", "measure", "expected"),
    [
        ("drop_nodes", lambda g: len(g.features), 0.8),
        ("subgraph", lambda g: len(g.features), 0.8),
        ("drop_edges", lambda g: len(g.edges.first), 0.8),
        ("add_edges", lambda g: len(g.edges.first), 1.13),  # Some draws are loops or repeats.
        ("mask_nodes", lambda g: g.features.any(1).sum(), 0.8),
        ("mask_edges", lambda g: g.edges.features.any(1).sum(), 0.8),
        ("mask_columns", lambda g: np.count_nonzero(g.features), 0.8),
    ],
)
def test_each_change_happens_at_its_rate(pack, change, measure, expected):
    before = pack(molecules(600))
    after = perturbed(before, derive(np.arange(600), 0), GraphViews(**{change: 0.2}))
    assert measure(after) / measure(before) == pytest.approx(expected, abs=0.025)
    assert pairs(after) >= pairs(before) if change == "add_edges" else pairs(after) <= pairs(before)


def test_edges_have_a_floor_too(pack):
    before = pack(molecules(30))
    after = perturbed(before, derive(np.arange(30), 0), GraphViews(drop_edges=1, keep=0.5))
    counts = [np.bincount(g.owners[g.edges.first], minlength=30) for g in (before, after)]
    np.testing.assert_array_equal(counts[1], np.ceil(counts[0] / 2))


def test_a_subgraph_is_connected_and_grows_by_a_uniform_neighbour(pack):
    """On the path 0-1-2-3, two nodes are the middle pair a quarter of the time."""
    path = molecules(3)[1]
    path = {k: v[:4] for k, v in path.items()} | {"edges": [[0, 1], [1, 2], [2, 3], [0, 0]]}
    after = perturbed(pack([path] * 2000), derive(np.arange(2000), 0), GraphViews(subgraph=0.5))
    found = collections.Counter(map(tuple, (after.origin % 4).reshape(-1, 2).tolist()))
    shares = {pair: count / 2000 for pair, count in found.items()}
    assert shares == pytest.approx({(0, 1): 0.375, (1, 2): 0.25, (2, 3): 0.375}, abs=0.035)


def test_one_change_is_drawn_for_each_graph(pack):
    before = pack(molecules(200))
    settings = GraphViews(drop_nodes=0.5, mask_nodes=1, combine="one")
    after = perturbed(before, derive(np.arange(200), 0), settings)
    masked = np.bincount(after.owners, after.features.any(1)) == 0
    assert (masked != (after.sizes < before.sizes)).all() and 0.4 < masked.mean() < 0.6


def graph_of(data, **settings):
    return prepared(data, data__holdout=0, **settings)[1].feed().graph


@pytest.fixture(scope="module")
def graph():
    return graph_of(communities(words=True))


def dense(features):
    return (features.dense() if isinstance(features, Sparse) else features).numpy()


EVERYONE = np.arange(240)


def test_grace_drops_edges_both_ways_and_masks_whole_columns(graph):
    intact = Views(graph, NodeViews()).whole(EVERYONE, 0)
    views = Views(graph, NodeViews(drop_edges=0.3, mask_columns=0.4))
    view = views.whole(EVERYONE, 1)
    links, full = matrix(view), matrix(intact)
    assert (links == links.T).all() and ((links == full) | (links == 0)).all()
    assert np.count_nonzero(links) / np.count_nonzero(full) == pytest.approx(0.7, abs=0.06)
    masked, plain = dense(features_in(view)), dense(features_in(intact))
    hidden = ~masked.any(0)
    assert 0.2 < hidden.mean() < 0.6 and (masked[:, ~hidden] == plain[:, ~hidden]).all()
    assert (matrix(views.whole(EVERYONE, 2)) != links).any()


def test_propagation_is_the_dense_formula(graph):
    links = matrix(Views(graph, NodeViews()).whole(EVERYONE, 0)) + np.eye(240)
    step = links / np.sqrt(links.sum(0) * links.sum(1)[:, None])
    powers = [np.linalg.matrix_power(step, k + 1) for k in range(graph.preprocessing["hops"])]
    np.testing.assert_allclose(
        graph.smoothed, np.mean(powers, 0) @ graph.values(EVERYONE), atol=1e-5
    )


def test_centralities_are_those_of_their_definitions(graph):
    links = matrix(Views(graph, NodeViews()).whole(EVERYONE, 0)).astype(float)
    walk = links / links.sum(0).clip(min=1e-9)
    expected = {
        "degree": links.sum(0),
        "eigenvector": abs(np.linalg.eigh(links)[1][:, -1]),
        "pagerank": np.linalg.solve(np.eye(240) - 0.85 * walk, np.ones(240)),
    }
    for kind, values in expected.items():
        found = importance.centrality(graph, kind)
        np.testing.assert_allclose(
            found, (values / values.mean()).clip(min=1e-3), rtol=0.02, atol=2e-3
        )


def test_gca_drops_each_edge_by_its_formula(graph):
    full = matrix(Views(graph, NodeViews()).whole(EVERYONE, 0))
    views, degrees = Views(graph, NodeViews(drop_edges=0.4, centrality="degree")), full.sum(0)
    first, second = full.nonzero()
    scores = np.log((degrees[first] + degrees[second]) / 2)
    chance = np.minimum(0.4 * (scores.max() - scores) / (scores.max() - scores.mean()), 0.7)
    lost = np.mean([matrix(views.whole(EVERYONE, k))[first, second] == 0 for k in range(300)], 0)
    assert abs(lost - chance).max() < 0.12 and chance.min() == 0 and chance.max() == 0.7


@pytest.mark.parametrize("kind", ["degree", "eigenvector", "pagerank"])
@pytest.mark.parametrize("edges", [[(0, 1), (1, 2), (2, 3), (3, 4), (4, 0)], [(0, 1), (0, 2)], []])
def test_gca_is_finite_on_regular_split_and_empty_graphs_with_a_zero_column(kind, edges):
    x = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 0], [1, 0, 0], [1, 0, 0]])
    odds = importance.Odds(graph_of({"x": x, "edge_index": np.array(edges, int).T}), kind)
    found = np.concatenate([odds.nodes, odds.columns, odds.edges(np.arange(2), np.arange(1, 3))])
    assert np.isfinite(found).all() and odds.columns.argmax() == 2


def test_gdcl_changes_only_edges_between_clusters(graph):
    views = Views(graph, NodeViews(drop_edges=0.8, add_edges=0.3, clusters=3))
    full, links = (
        matrix(Views(graph, NodeViews()).whole(EVERYONE, 0)),
        matrix(views.whole(EVERYONE, 0)),
    )
    together = views.clusters[:, None] == views.clusters
    assert (links == full)[together].all() and (links == links.T).all()
    assert (links > full).any() and (links < full).any()


def test_users_and_items_are_clustered_apart_and_new_edges_join_the_two():
    graph = graph_of({"edges": ratings()})
    views = Views(graph, NodeViews(add_edges=0.5, clusters=4))
    links = matrix(views.whole(EVERYONE, 0))
    assert not links[:60, :60].any() and not links[60:, 60:].any()
    assert set(views.clusters[:60]) == {0, 1, 2, 3} and set(views.clusters[60:]) == {4, 5, 6, 7}
    assert len({*zip(views.clusters[:60], np.arange(60) % 4, strict=True)}) == 4


def test_a_sample_is_connected_bounded_and_right_on_average(graph):
    views, seed = Views(graph, NodeViews()), np.array([graph.store.counts.argmax()])
    total = np.zeros(240)
    for key in range(400):
        view = views.sampled(seed, key, hops=2, fanout=3)
        links = matrix(view)
        assert (links != 0).sum(1).max() == 3 and len(view["origin"]) <= 1 + 3 + 9
        square = np.pad(links, [(0, links.shape[1] - len(links)), (0, 0)])
        assert csgraph.connected_components(square)[0] == 1
        total[view["origin"]] += links[0] / 400
    np.testing.assert_allclose(total, matrix(views.whole(EVERYONE, 0))[seed[0]], rtol=0.25)


def test_a_walk_of_one_step_ends_at_a_neighbour_and_an_isolated_node_stays(graph):
    views = Views(graph, NodeViews(walk=1))
    ends, links = views.walk(EVERYONE, derive(EVERYONE, 0)), matrix(views.whole(EVERYONE, 0))
    assert np.where(links.any(1), links[EVERYONE, ends] > 0, ends == EVERYONE).all()


def test_dgi_shuffles_the_rows_of_features_and_nothing_else(graph):
    clean, shuffled = (Views(graph, NodeViews()).whole(EVERYONE, 0, s) for s in (False, True))
    rows = [dense(features_in(view)).tolist() for view in (clean, shuffled)]
    assert rows[0] != rows[1] and sorted(rows[0]) == sorted(rows[1])
    assert torch.equal(clean["neighbours"], shuffled["neighbours"])
