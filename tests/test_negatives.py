import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from contraray.contrast.contrastive import Contrastive
from contraray.contrast.pairings import two_views
from contraray.contrast.rows import Ring, Rows, Space
from contraray.errors import InputError
from contraray.machine import Machine
from contraray.method import Step
from contraray.training.resolve import check_bank_fits
from support import config_with, rows_of, vector_batch, vector_method

STEP = Step(0, 0.0)
QUEUE = {"negatives.kind": "queue", "negatives.both_directions": False}


@given(st.integers(1, 12), st.lists(st.integers(1, 15), max_size=6))
def test_a_ring_holds_the_latest_rows_and_no_empty_slot(size, pushes):
    ring, pushed = Ring(size, Space(100, 2)), []
    for count in pushes:
        ids = torch.arange(count) + len(pushed) + 1
        ring.push(Rows(ids[:, None].repeat(1, 2).float(), ids, -ids[:, None], 2 * ids))
        pushed += ids.tolist()
    rows = ring.filled()
    assert sorted(rows.ids.tolist()) == pushed[-size:]
    assert torch.equal(rows.vectors[:, 0].long(), rows.ids) and torch.equal(
        rows.groups, 2 * rows.ids
    )


def test_the_queue_loss_uses_earlier_keys_of_other_records_only():
    method, first, second = vector_method(QUEUE), vector_batch(20, 1), vector_batch(20, 2)
    tower = method.towers["vector"]
    assert method(first, STEP).count == 0  # Its own keys are not queued yet.
    method.after_step(STEP)
    assert torch.isin(second.ids, first.ids).any()

    q, k = (F.normalize(tower(view)) for view in second.views)
    queued = F.normalize(tower(first.views[1]))
    apart = (second.ids[:, None] != first.ids) & (second.contents != first.contents.T)
    logits = torch.cat([(q * k).sum(1, True), (q @ queued.T).where(apart, -torch.inf)], 1) / 0.1
    loss = method(second, STEP)
    torch.testing.assert_close(loss.sum, -logits.log_softmax(1)[:, 0].sum())


@given(st.integers(1, 9), st.integers(1, 12))
def test_any_queue_length_works_with_any_batch(size, count):
    method = vector_method(QUEUE | {"negatives.size": size, "selection.mask_duplicates": False})
    first, second = (rows_of(vector_batch(24), slice(start, start + count)) for start in (0, 12))
    method(first, STEP)
    method.after_step(STEP)
    metrics = method(second, Step(1, 0.0, measure=True)).metrics
    assert metrics["chance_loss"] == pytest.approx(math.log(1 + min(size, count)), rel=1e-5)


def test_the_key_encoder_follows_with_momentum_and_gets_no_gradient():
    method = vector_method(QUEUE | {"negatives.queue_momentum": 0.9})
    query, key = method.towers["vector"].weight, method.negatives.key_towers["vector"].weight
    before = key.clone()
    method(vector_batch(8), STEP).sum.backward()
    query.data.add_(1)
    method.after_step(STEP)
    assert key.grad is None
    torch.testing.assert_close(key, 0.9 * before + 0.1 * query)


def test_batch_norm_cannot_stamp_a_batch_on_its_keys():
    class Normed(nn.BatchNorm1d):
        def forward(self, view):
            return super().forward(view["x"])

    towers = nn.ModuleDict({"vector": Normed(6)})
    method = Contrastive(config_with(QUEUE), towers, two_views, Space(40, 6), 0).train()
    batch = vector_batch(12)
    whole, part = (
        method.negatives(two_views, towers, b, STEP)[0] for b in (batch, rows_of(batch, slice(4)))
    )
    assert not torch.allclose(whole.anchors.vectors[:4], part.anchors.vectors)
    assert torch.equal(whole.positives[:4], part.positives)


def test_the_bank_moves_each_records_row_half_way():
    method, batch = vector_method({"negatives.kind": "bank"}), vector_batch(8)
    batch = replace(batch, ids=torch.tensor([3, 9, 3, 1, 0, 7, 20, 39]))
    expected = method.negatives.store.vectors.clone()
    fresh = F.normalize(method.towers["vector"](batch.views[0])).detach()
    fresh[0] = fresh[2] = F.normalize(fresh[0] + fresh[2], dim=0)
    expected[batch.ids] = F.normalize(expected[batch.ids] + fresh)
    method(batch, STEP)
    method.after_step(STEP)
    torch.testing.assert_close(method.negatives.store.vectors, expected)


def test_a_bank_that_cannot_fit_is_refused_and_points_to_the_queue():
    machines = [Machine(8, 0, 16 << 30, 0, False, False)]
    config = config_with({"negatives.kind": "bank"})
    check_bank_fits(config, Space(1_000_000, 128), machines)
    with pytest.raises(InputError, match=r"(?s)100,000,000 records.*queue"):
        check_bank_fits(config, Space(100_000_000, 128), machines)
