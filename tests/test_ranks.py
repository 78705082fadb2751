"""Real processes that hold different records, and different numbers of them, against one."""

import itertools
from dataclasses import replace

import pytest
import torch

from contraray import distributed
from contraray.config.settings import Train
from contraray.contrast.contrastive import Contrastive
from contraray.contrast.pairings import two_views
from contraray.contrast.rows import Space
from contraray.method import Step
from contraray.towers import untrained_towers
from contraray.training.loop import backward, synchronised
from custom_methods import CUSTOM
from support import (
    assert_identical,
    config_with,
    gradients,
    on_ranks,
    rows_of,
    vector_batch,
    vector_method,
)

pytestmark = pytest.mark.integration

IN_BATCH = [
    "infonce",
    "decoupled",
    "supervised",
    "n-pair",
    "tuplet",
    "triplet",
    "cosine-triplet",
    "pair-margin",
]
DEBIAS = {"selection.kind": "debias", "selection.debias.clusters": 3, "negatives.views": "other"}
CASES = {kind: {"objective.kind": kind, "objective.tuplet_size": 6} for kind in IN_BATCH} | {
    "other view": {"negatives.views": "other"},
    "learned temperature": {"objective.learn_temperature": True},
    "diversity": {"objective.diversity": 0.5},
    "nce": {"objective.kind": "nce", "negatives.kind": "bank", "objective.proximal": 1},
    "bank": {"negatives.kind": "bank", "negatives.size": 20},
    "queue": {"negatives.kind": "queue", "negatives.size": 20},
    "curriculum": {"selection.kind": "curriculum", "selection.curriculum.draw": 5},
    "centres": DEBIAS,
    "gumbel": DEBIAS | {"selection.debias.head": "gumbel"},
}
NAMES = [*CASES, *CUSTOM, "gradient caching"]
EDGES = {1: [0, 13], 2: [0, 4, 13], 3: [0, 5, 6, 13]}


def image_method(micro_batch, dropout=0.0):
    encoder = {"name": "support:Mlp", "options": {"dropout": dropout}, "head": [5]}
    config = config_with({"encoder": encoder, "train.micro_batch": micro_batch})
    preprocessing = {"size": 2, "stored_side": 3, "channels": 1, "mean": [0], "deviation": [1.0]}
    return Contrastive(config, untrained_towers(config, preprocessing), two_views, Space(40, 5), 0)


def as_images(batch):
    return replace(
        batch, views=tuple({"pixels": v["x"][:, :4].view(-1, 1, 2, 2)} for v in batch.views)
    )


def three_steps(name):
    world, rank = distributed.world_size(), distributed.rank()
    if name == "gradient caching":
        method = image_method(micro_batch=2 if world > 1 else None)
    else:
        method = CUSTOM[name]({}) if name in CUSTOM else vector_method(CASES[name])
    model, found = synchronised(method), {}
    for index in range(3):
        batch = rows_of(vector_batch(13, index), slice(*EDGES[world][rank : rank + 2]))
        batch = as_images(batch) if name == "gradient caching" else batch
        step = Step(index, 0.2 + 0.2 * index, measure=True)
        method.zero_grad()
        totals, metrics = backward(model, batch, step, Train())
        found["loss"] = float(totals[0] / totals[1]) if totals[1] else None
        method.after_step(step)
    return {
        "figures": found | metrics,
        "gradients": gradients(method),
        "state": method.state_dict(),
    }


def every_case():
    return {name: three_steps(name) for name in NAMES}


@pytest.fixture(scope="module", params=[2, 3])
def ranks(request, tmp_path_factory):
    return on_ranks(request.param, every_case, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("name", NAMES)
def test_the_gradient_is_that_of_one_process_and_state_stays_equal(ranks, name):
    alone = three_steps(name)
    assert all(each.abs().sum() > 0 for each in alone["gradients"].values())
    for rank in ranks:
        assert rank[name]["figures"] == pytest.approx(alone["figures"], rel=1e-3, abs=1e-5)
        torch.testing.assert_close(
            rank[name]["gradients"], alone["gradients"], rtol=1e-3, atol=1e-5
        )
        torch.testing.assert_close(rank[name]["state"], alone["state"])
    for first, second in itertools.pairwise(ranks):
        assert_identical(first[name]["state"], second[name]["state"])


def test_gradient_caching_replays_dropout_and_keeps_no_activations(monkeypatch):
    batch = as_images(vector_batch(40))

    def run():
        method, kept = image_method(micro_batch=8, dropout=0.5), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: kept.append(x.shape) or x, lambda x: x
        ):
            backward(method, batch, Step(0, 0.0), Train())
        return gradients(method), kept.count((8, 24))

    cached, cached_activations = run()
    monkeypatch.setattr(
        "contraray.towers.checkpoint", lambda encoder, *chunks, **_: encoder(*chunks)
    )
    plain, plain_activations = run()
    torch.testing.assert_close(cached, plain)
    assert cached_activations == 0 < plain_activations
