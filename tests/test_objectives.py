"""Each objective, as the method runs it, against a float64 formula and against its peers."""

import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from pytorch_metric_learning import distances, losses, reducers
from torch import nn

from contraray.contrast import kernel
from contraray.contrast.contrastive import Contrastive
from contraray.contrast.objectives.diversity import diversity
from contraray.contrast.rows import Rows, Space
from contraray.contrast.selection.rules import dealt
from contraray.method import Step
from support import config_with, vector_batch
from test_kernel import assert_same_with_gradients

TAU, MARGIN, RECORDS = 0.2, 0.9, 40
STEP = Step(0, 0.0)


def bare_method(settings):
    """A method whose views are its projections."""

    def pairing(towers, batch, sides):
        return [Rows.of(batch.views[side]["x"], batch) for side in sides]

    defaults = {"objective.temperature": TAU, "objective.margin": MARGIN}
    return Contrastive(
        config_with(defaults | settings), nn.ModuleDict(), pairing, Space(RECORDS, 6), 0
    )


def leaves(batch):
    return tuple(view["x"].requires_grad_() for view in batch.views)


def mean_loss(method, batch):
    loss = method(batch, STEP)
    return loss.sum / loss.count.clamp(min=1)


def cosine(a, b):
    return F.normalize(a, dim=-1) @ F.normalize(b, dim=-1).t()


def distance(a, b):
    return (F.normalize(a, dim=-1) - F.normalize(b, dim=-1)).norm(dim=-1)


def softmax_loss(a, p, denominator, tau):
    return (cosine(a, denominator) / tau).logsumexp(0) - cosine(a, p) / tau


FORMULAS = {
    "infonce": lambda a, p, n, t: softmax_loss(a, p, torch.cat([p[None], n]), t),
    "decoupled": softmax_loss,
    "tuplet": lambda a, p, n, t: torch.log(1 + (n @ a - a @ p).exp().sum()),
    "n-pair": lambda a, p, n, t: FORMULAS["tuplet"](a, p, n, t) + 0.001 * (a @ a + p @ p),
    "triplet": lambda a, p, n, t: (distance(a, p) - distance(a, n) + MARGIN).relu().mean(),
    "cosine-triplet": lambda a, p, n, t: (cosine(a, n) - cosine(a, p) + MARGIN).relu().mean(),
    "pair-margin": lambda a, p, n, t: (
        (distance(a, p) ** 2 + ((MARGIN - distance(a, n)).relu() ** 2).mean()) / 2
    ),
}


def by_formula(kind, batch, views, tau):
    """One anchor at a time, in float64."""
    sides, each = [x.double() for x in leaves(batch)], []
    for own, other in (sides, sides[::-1]):
        for i in range(len(own)):
            apart = batch.contents[:, 0] != batch.contents[i, 0]
            if not apart.any():
                continue
            negatives = torch.cat([own[apart], other[apart]]) if views == "both" else other[apart]
            if kind == "supervised":
                mates = (batch.groups == batch.groups[i])[apart].repeat(
                    len(negatives) // apart.sum()
                )
                everyone = torch.cat([other[i][None], negatives])
                positives = [other[i], *negatives[mates]]
                each.append(
                    sum(softmax_loss(own[i], p, everyone, tau) for p in positives) / len(positives)
                )
            else:
                each.append(FORMULAS[kind](own[i], other[i], negatives, tau))
    return torch.stack(each).mean() if each else 0 * sum(sides).sum()


@pytest.mark.parametrize("kind", [*FORMULAS, "supervised"])
@given(
    count=st.integers(1, 11),
    tile=st.sampled_from([3, 8, 512]),
    both=st.booleans(),
    tau=st.floats(0.01, 10),
)
def test_value_and_gradient_follow_the_formula(monkeypatch, kind, count, tile, both, tau):
    monkeypatch.setitem(kernel.TILE, "cpu", tile)
    views = "both" if both and kind != "n-pair" else "other"
    batch = vector_batch(count, seed=count)
    expected = by_formula(kind, batch, views, tau)
    method = bare_method(
        {"objective.kind": kind, "objective.temperature": tau, "negatives.views": views}
    )
    assert_same_with_gradients(mean_loss(method, batch), expected, leaves(batch), 2e-4)


def test_nce_follows_the_formula_and_freezes_z():
    settings = {"objective.kind": "nce", "objective.proximal": 0.7, "negatives.kind": "bank"}
    method = bare_method(settings | {"negatives.size": 15, "negatives.both_directions": False})
    z = None
    for seed in (1, 2):
        batch = vector_batch(9, seed)
        f = F.normalize(leaves(batch)[0].double())
        noise = method.negatives(method.pairing, method.towers, batch, STEP)[0].candidates
        own, v = method.negatives.store.vectors[batch.ids].double(), noise.vectors.double()
        z = z or RECORDS * (f @ v.T / TAU).exp().mean().item()
        offset = math.log(z) + math.log(15 / RECORDS)
        data = -F.logsigmoid((f * own).sum(1) / TAU - offset)
        others = -F.logsigmoid(offset - f @ v.T / TAU) * (batch.ids[:, None] != noise.ids)
        expected = (data + others.sum(1) + 0.7 * (f - own).square().sum(1)).mean()
        assert_same_with_gradients(mean_loss(method, batch), expected, leaves(batch)[:1])
    assert method.state_dict()["objective.log_z"].item() == pytest.approx(math.log(z))


def test_a_learned_temperature_gets_the_formulas_gradient_and_is_clamped():
    batch, tau = vector_batch(7), torch.tensor(TAU, dtype=torch.float64, requires_grad=True)
    method = bare_method({"objective.learn_temperature": True})
    mean_loss(method, batch).backward()
    by_formula("infonce", batch, "both", tau).backward()
    assert method.objective.log_scale.grad.item() == pytest.approx(-TAU * tau.grad.item(), rel=1e-4)
    method.objective.log_scale.data.fill_(9)
    method.after_step(STEP)
    assert method.objective.scale.item() == pytest.approx(100)


MEAN = reducers.MeanReducer()
PEERS = {
    "infonce": losses.NTXentLoss(TAU),
    "supervised": losses.SupConLoss(TAU),
    "triplet": losses.TripletMarginLoss(MARGIN, reducer=MEAN),
    "cosine-triplet": losses.TripletMarginLoss(
        MARGIN, distance=distances.CosineSimilarity(), reducer=MEAN
    ),
}


def distinct(count):
    batch = vector_batch(count)
    return replace(batch, contents=batch.ids[:, None])


@pytest.mark.parametrize("kind", PEERS)
def test_agrees_with_pytorch_metric_learning(kind):
    batch = distinct(10)
    labels = batch.groups if kind == "supervised" else batch.ids
    theirs = PEERS[kind](torch.cat(leaves(batch)), labels.repeat(2))
    assert_same_with_gradients(
        mean_loss(bare_method({"objective.kind": kind}), batch), theirs, leaves(batch)
    )


def test_n_pair_agrees_with_pytorch_metric_learning():
    batch = distinct(10)
    peer = losses.NPairsLoss(distance=distances.DotProductSimilarity(normalize_embeddings=False))
    settings = {"objective.norm_penalty": 0, "negatives.both_directions": False}
    theirs = peer(torch.cat(leaves(batch)), batch.ids.repeat(2))
    ours = mean_loss(bare_method({"objective.kind": "n-pair"} | settings), batch)
    assert_same_with_gradients(ours, theirs, leaves(batch))


def test_infonce_and_decoupled_agree_with_lightly():
    from lightly.loss import DCLLoss, NTXentLoss

    batch = distinct(10)
    for kind, peer in {"infonce": NTXentLoss(TAU), "decoupled": DCLLoss(TAU)}.items():
        theirs = peer(*leaves(batch))
        ours = mean_loss(bare_method({"objective.kind": kind}), batch)
        assert_same_with_gradients(ours, theirs, leaves(batch))


def test_pair_margin_squares_its_distances():
    a = torch.tensor([[1.0, 0, 0, 0, 0, 0], [0, 1, 0, 0, 0, 0]])
    batch = replace(distinct(2), views=({"x": a}, {"x": a}))
    loss = mean_loss(bare_method({"objective.kind": "pair-margin", "objective.margin": 2}), batch)
    assert loss.item() == pytest.approx((2 - math.sqrt(2)) ** 2 / 2)


def test_tuplet_deals_each_anchor_its_own_negatives():
    batch = distinct(20)
    rows = Rows.of(batch.views[0]["x"], batch)
    weights = dealt(rows, rows, 5, 0, 0)(torch.zeros(20, 20), slice(None), slice(None))
    assert (weights.sum(1) == 5).all() and len(weights.unique(dim=0)) > 8
    a, p = leaves(batch)
    own = weights.bool() & ~torch.eye(20).bool()
    expected = torch.stack([FORMULAS["tuplet"](a[i], p[i], p[own[i]], None) for i in range(20)])
    settings = {
        "objective.tuplet_size": 5,
        "negatives.views": "other",
        "negatives.both_directions": False,
    }
    ours = mean_loss(bare_method({"objective.kind": "tuplet"} | settings), batch)
    assert_same_with_gradients(ours, expected.mean(), (a, p))


def test_the_diversity_term_follows_its_formula_and_spreads_a_batch():
    torch.manual_seed(0)
    rows = (1 + 0.2 * torch.randn(64, 8)).requires_grad_()
    expected = (8 * cosine(rows.double(), rows.double()).square().mean()).log()
    assert_same_with_gradients(diversity(rows), expected, (rows,))
    assert cosine(rows, rows).mean() > 0.9
    optimizer = torch.optim.Adam([rows], 0.1)
    for _ in range(150):
        optimizer.zero_grad()
        diversity(rows).backward()
        optimizer.step()
    assert cosine(rows, rows).abs().mean() < 0.35 and diversity(rows) < 0.01


def test_the_diversity_term_is_added_with_its_weight():
    batch = distinct(8)
    added = mean_loss(bare_method({"objective.diversity": 0.5}), batch) - mean_loss(
        bare_method({}), batch
    )
    assert added.item() == pytest.approx(0.5 * diversity(torch.cat(leaves(batch))).item(), rel=1e-4)


@pytest.mark.parametrize("kind", [*FORMULAS, "supervised", "nce"])
@pytest.mark.parametrize("case", ["zeros", "ones", "bf16", "all duplicates"])
def test_odd_batches_give_a_finite_loss_and_gradient(kind, case):
    batch = vector_batch(7, dtype=torch.bfloat16 if case == "bf16" else torch.float32)
    if case in ("zeros", "ones"):
        batch = replace(batch, views=tuple({"x": getattr(torch, case)(7, 6)} for _ in range(2)))
    if case == "all duplicates":
        batch = replace(batch, contents=torch.ones(7, 1, dtype=torch.long))
    inputs = leaves(batch)
    method = bare_method(
        {"objective.kind": kind, "negatives.kind": "bank" if kind == "nce" else "batch"}
    )
    loss = method(batch, Step(0, 0.0, measure=True))
    assert loss.sum.dtype == torch.float32 and loss.sum.isfinite()
    assert all(each.isfinite().all() for each in torch.autograd.grad(loss.sum, inputs))
    assert all(map(math.isfinite, loss.metrics.values()))
    if case == "all duplicates" and kind != "nce":
        assert loss.count == 0 and loss.sum == 0
