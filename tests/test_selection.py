import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from contraray.config import contrast
from contraray.contrast import kernel
from contraray.contrast.rows import Comparison, Rows, Space
from contraray.contrast.selection.cluster_heads import CentresHead, GumbelHead
from contraray.contrast.selection.curriculum import Curriculum, pacing
from contraray.contrast.selection.debias import Debias
from contraray.contrast.selection.rules import other_records
from contraray.method import Step
from support import vector_batch, vector_method
from test_kernel import assert_same_with_gradients
from test_objectives import TAU, bare_method, distinct, leaves

ALL = slice(None)


def rows(vectors, first=0):
    ids = torch.arange(len(vectors)) + first
    return Rows(vectors, ids, ids[:, None], ids)


def weights_of(selection, anchors, candidates, progress, normalised=True):
    rules = [other_records(anchors, candidates, True)]
    rules += selection.rules(
        Comparison(anchors, anchors.vectors, candidates), rules, normalised, Step(0, progress)
    )
    a, c = (F.normalize(x.vectors) if normalised else x.vectors for x in (anchors, candidates))
    return kernel.weigh(rules, a @ c.T, ALL, ALL)


def test_pacing_functions():
    assert [pacing(kind, 0.25) for kind in ("root", "linear", "quadratic")] == [0.5, 0.25, 0.0625]
    assert pacing("log", 0.25) == pytest.approx(1 + 0.1 * math.log(0.25 + math.exp(-10)))
    assert pacing("log", 0) == pytest.approx(0, abs=1e-12) and pacing("log", 1) == 1


@given(st.integers(2, 40), st.floats(0, 1), st.sampled_from(["cosine", "dot"]), st.booleans())
def test_a_curriculum_keeps_the_least_similar_and_never_the_anchor(
    count, progress, score, normalised
):
    torch.manual_seed(count)
    points = rows(torch.randn(count, 6, dtype=torch.float64) * (0.2 + 3 * torch.rand(count, 1)))
    selection = Curriculum(contrast.Curriculum(score=score), 0)
    scored = F.normalize(points.vectors) if score == "cosine" else points.vectors
    order = (scored @ scored.T).fill_diagonal_(math.inf).argsort(1)
    kept = max(1, (torch.tensor(count - 1) * progress).round().int().item())
    expected = torch.zeros(count, count, dtype=torch.float64).scatter(1, order[:, :kept], 1)
    assert torch.equal(weights_of(selection, points, points, progress, normalised), expected)


def test_a_sampled_limit_stands_in_for_the_sort():
    torch.manual_seed(0)
    anchors, candidates = rows(torch.randn(50, 8)), rows(torch.randn(20_000, 8), first=100)
    weights = weights_of(Curriculum(contrast.Curriculum(), 0), anchors, candidates, 0.3).bool()
    cosines = F.normalize(anchors.vectors) @ F.normalize(candidates.vectors).T
    assert ((weights.float().mean(1) - 0.3).abs() < 0.06).all()
    assert (cosines.where(weights, -2).amax(1) < cosines.where(~weights, 2).amin(1)).all()


@pytest.mark.parametrize(
    ("count", "draw", "slack"), [(200, 7, 0), (200, 500, 0), (9000, 2000, 300)]
)
def test_a_fixed_number_is_drawn_from_the_admitted(count, draw, slack):
    torch.manual_seed(0)
    anchors, candidates = rows(torch.randn(20, 8)), rows(torch.randn(count, 8), first=100)
    admitted = weights_of(Curriculum(contrast.Curriculum(), 0), anchors, candidates, 0.5)
    drawn = weights_of(Curriculum(contrast.Curriculum(draw=draw), 0), anchors, candidates, 0.5)
    assert (drawn <= admitted).all()
    assert ((drawn.sum(1) - admitted.sum(1).clamp(max=draw)).abs() <= slack).all()


def test_the_curriculum_loss_rises_by_itself_and_the_watched_loss_does_not():
    method, batch = vector_method({"selection.kind": "curriculum"}), vector_batch(20)
    early, late = (method(batch, Step(0, progress, measure=True)) for progress in (0.1, 0.9))
    plain = vector_method({})(batch, Step(0, 0.0))
    assert early.sum < late.sum and early.metrics["hardness"] < late.metrics["hardness"]
    assert early.metrics["unweighted_loss"] == late.metrics["unweighted_loss"]
    assert late.metrics["unweighted_loss"] == pytest.approx((plain.sum / plain.count).item())
    assert late.metrics["pacing"] == 0.9
    assert late.metrics["weighted_share"] == pytest.approx(0.1, abs=0.02)


def test_pairs_that_share_a_side_are_not_negatives():
    ids = torch.arange(4)
    pairs = Rows(torch.zeros(4, 2), ids, torch.tensor([[1, 5], [1, 6], [2, 6], [5, 1]]), ids)
    masked, unmasked = (
        other_records(pairs, pairs, on)(torch.zeros(4, 4), ALL, ALL) for on in (True, False)
    )
    assert masked.tolist() == [[0, 0, 1, 1], [0, 0, 0, 1], [1, 0, 0, 1], [1, 1, 1, 0]]
    assert torch.equal(unmasked, 1 - torch.eye(4))


def blobs(clusters, each=30, width=32, spread=0.1):
    torch.manual_seed(0)
    classes = torch.arange(clusters).repeat(each)
    return F.normalize(
        torch.eye(width)[classes] + spread * torch.randn(len(classes), width)
    ), classes


def started(points, **settings):
    selection = Debias(contrast.Debias(**settings), Space(1000, points.shape[1]), 0)
    selection(Comparison(rows(points), points, rows(points)), Step(0, 0.2))
    selection.after_step(Step(0, 0.2))
    return selection


@pytest.mark.parametrize("head", ["centres", "gumbel"])
def test_the_anchors_own_cluster_counts_less_and_the_gate_opens_with_many_clusters(head):
    points, classes = blobs(12, spread=0.03)
    selection = started(points, head=head, clusters=12)
    expected = torch.where(classes[:, None] == classes, 0.3, 1.0).fill_diagonal_(0)
    assert torch.equal(weights_of(selection, rows(points), rows(points), 0.5), expected)
    warming = weights_of(selection, rows(points), rows(points), 0.25)
    assert torch.equal(warming, 1 - torch.eye(len(points)))


@pytest.mark.parametrize("head", ["centres", "gumbel"])
def test_unsure_records_are_not_weighted(head):
    points, _ = blobs(4, spread=0.03)
    between = rows(points.mean(0).repeat(2, 1), first=500)
    assert (
        weights_of(started(points, head=head, clusters=4), between, rows(points), 0.5) == 1
    ).all()


def test_debiased_infonce_adds_log_w_to_the_logit(monkeypatch):
    monkeypatch.setitem(kernel.TILE, "cpu", 5)
    settings = {
        "selection.kind": "debias",
        "selection.debias.clusters": 3,
        "selection.debias.confidence": 0,
    }
    method, batch = bare_method(settings), distinct(12)
    method(batch, Step(0, 0.2))
    method.after_step(Step(0, 0.2))
    z = F.normalize(torch.cat(leaves(batch)))
    cluster, targets = method.selection.head(z).argmax(1), torch.arange(24).roll(12)
    w = torch.where(cluster[:, None] == cluster, 0.3, 1.0).fill_diagonal_(0)
    w[torch.arange(24), targets] = 1
    expected = F.cross_entropy(z.double() @ z.double().T / TAU + w.log(), targets)
    loss = method(batch, Step(1, 0.5))
    expected = expected + method.selection.head.loss(z, None, None, 0.5)
    assert_same_with_gradients(loss.sum / loss.count, expected, leaves(batch))


def test_the_centres_head_follows_its_formula():
    points, _ = blobs(3, spread=0.5)
    head = CentresHead(3, 32)
    head.centres.data = F.normalize(torch.randn(3, 32))
    squared = head.RADIUS_SQUARED * (points.double()[:, None] - head.centres.double()).square().sum(
        2
    )
    q = F.normalize((1 + squared / head.NU) ** (-(head.NU + 1) / 2), p=1, eps=0)
    p = F.normalize(q**2 / q.sum(0), p=1).detach()
    expected = (p * (p / q).log()).sum(1).mean()
    assert_same_with_gradients(1e3 * head.loss(points, None, None, 0), expected, (head.centres,))


def test_the_gumbel_head_wants_balance_and_agreement():
    points, _ = blobs(4)
    head, quiet = GumbelHead(4, 32), torch.zeros(len(points), 4)
    head.centres.data = torch.eye(32)[:4]
    good = head.loss(points, points, quiet, 0.5)
    assert good < 0.01 < head.loss(points, points.roll(1, 0), quiet, 0.5)
    head.bias.data[0] = 5
    assert head.loss(points, points, quiet, 0.5).item() == pytest.approx(0.05 * 1.5, rel=1e-3)


def test_cluster_metrics_describe_the_batch():
    points, _ = blobs(4, spread=0.03)
    _, metrics = started(points, clusters=4)(
        Comparison(rows(points), points, rows(points)), Step(1, 0.5, True)
    )
    assert [metrics[f"cluster_share/0{k}"] for k in range(4)] == [0.25] * 4
    assert metrics["cluster_confidence"] > 0.9


def test_duplicate_masking_can_be_turned_off():
    batch = replace(vector_batch(5), contents=torch.zeros(5, 1, dtype=torch.long))
    assert vector_method({})(batch, Step(0, 0.0)).count == 0
    assert vector_method({"selection.mask_duplicates": False})(batch, Step(0, 0.0)).count == 10
