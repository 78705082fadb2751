import itertools
import math

import pytest
import torch

from contraray.config.settings import Train
from contraray.errors import DivergedError, InputError
from contraray.machine import Machine
from contraray.storage import Location
from contraray.training.checkpoints import Checkpoint, Checkpoints
from contraray.training.loop import train
from contraray.training.optimizers import Lars, learning_rate
from contraray.training.progress import Progress
from contraray.training.resolve import fit_to_data, fit_to_machines
from custom_methods import CUSTOM
from support import Silent, assert_identical, config_with, vector_batch, vector_method

pytestmark = pytest.mark.integration


def run(method, folder, steps=30, observer=None, batch=None, **settings):
    defaults = {
        "lr": 0.05,
        "weight_decay": 0.01,
        "check_steps": 5,
        "log_steps": 1,
        "batch_size": 16,
    }
    settings = Train(max_steps=steps, **defaults | settings)
    checkpoints = Checkpoints(Location.of(folder), settings.keep_checkpoints)

    def batches(indices):
        return map(batch or (lambda index: vector_batch(16, index)), indices)

    return train(method, batches, settings, checkpoints, observer or Silent())


def fall(progress):
    losses = [row.get("unweighted_loss", row["loss"]) for row in progress.history[6:]]
    return sum(losses[:8]) / 8 - sum(losses[-8:]) / 8


@pytest.mark.parametrize("name", CUSTOM)
def test_other_shapes_of_method_learn_on_the_same_loop(name, tmp_path):
    assert fall(run(CUSTOM[name]({}), tmp_path, steps=60, lr=0.02)) > 0.1


@pytest.mark.parametrize("name", ["two towers", "parts"])
@pytest.mark.parametrize("kind", ["queue", "bank"])
def test_other_pairings_work_with_stored_negatives(name, kind, tmp_path):
    method = CUSTOM[name](
        {"negatives.kind": kind, "negatives.size": 40, "negatives.queue_momentum": 0.8}
    )
    assert fall(run(method, tmp_path, steps=60, lr=0.02)) > 0.1


OBJECTIVES = [
    "infonce",
    "decoupled",
    "supervised",
    "nce",
    "n-pair",
    "tuplet",
    "triplet",
    "cosine-triplet",
    "pair-margin",
]
SELECTIONS = {
    "all": {},
    "curriculum": {"selection.kind": "curriculum"},
    "centres": {"selection.kind": "debias", "selection.debias.clusters": 3},
    "gumbel": {
        "selection.kind": "debias",
        "selection.debias.clusters": 3,
        "selection.debias.head": "gumbel",
    },
}


def reason_against(objective, negatives, selection):
    if objective == "nce" and negatives != "bank":
        return "needs negatives.kind=bank"
    if objective == "n-pair" and negatives != "batch":
        return "needs negatives.kind=batch"
    if objective == "tuplet" and negatives == "bank":
        return "a bank holds unit vectors"
    if selection != "all":
        return {"nce": "uniformly drawn noise", "supervised": "denominator"}.get(objective)
    return None


@pytest.mark.parametrize(
    ("objective", "negatives", "selection"),
    list(itertools.product(OBJECTIVES, ["batch", "queue", "bank"], SELECTIONS)),
)
def test_every_combination_trains_and_resumes_exactly_or_is_refused(
    objective, negatives, selection, tmp_path
):
    settings = {"objective.kind": objective, "negatives.kind": negatives, "negatives.size": 24}
    settings |= SELECTIONS[selection]
    if reason := reason_against(objective, negatives, selection):
        with pytest.raises(InputError, match=reason):
            config_with(settings)
        return
    whole, resumed = vector_method(settings), vector_method(settings)
    progress = run(whole, tmp_path / "whole", steps=8)
    assert math.isfinite(progress.loss) and progress.history[-1]["gradient_norm"] > 0
    assert not torch.equal(whole.towers["vector"].weight, resumed.towers["vector"].weight)
    for stop in (1, 5):
        assert (
            run(vector_method(settings), tmp_path / "cut", steps=8, observer=Silent(stop)).step
            == stop
        )
    assert run(resumed, tmp_path / "cut", steps=8).loss == progress.loss
    assert_identical(whole.state_dict(), resumed.state_dict())


@pytest.mark.parametrize(("optimizer", "lr"), [("adamw", 0.02), ("sgd", 0.02), ("lars", 1.0)])
def test_each_optimiser_learns_and_resumes_exactly(optimizer, lr, tmp_path):
    whole, resumed = vector_method({}), vector_method({})
    assert fall(run(whole, tmp_path / "whole", 60, optimizer=optimizer, lr=lr)) > 0.05
    run(vector_method({}), tmp_path / "cut", 60, Silent(17), optimizer=optimizer, lr=lr)
    run(resumed, tmp_path / "cut", 60, optimizer=optimizer, lr=lr)
    assert_identical(whole.state_dict(), resumed.state_dict())


def test_lars_moves_a_matrix_by_a_share_of_its_own_norm():
    weight = torch.nn.Parameter(torch.full((2, 2), 3.0))
    weight.grad = torch.tensor([[50.0, 0], [0, 0]])
    Lars([{"params": [weight]}], lr=10, weight_decay=0).step()
    assert weight.flatten().tolist() == pytest.approx([3 - 10 * 0.001 * 6, 3, 3, 3])


def test_the_rate_warms_up_then_follows_a_cosine():
    rates = [learning_rate(Train(lr=2, warmup=0.2), step, 10) for step in range(10)]
    assert rates[:3] == [1, 2, 2] and rates[6] == pytest.approx(1) and 0 < rates[9] < 0.1


def test_gradients_are_clipped(tmp_path):
    method = vector_method({})
    before = torch.nn.utils.parameters_to_vector(method.parameters())
    run(method, tmp_path, steps=1, optimizer="sgd", lr=1, weight_decay=0, clip=0.01)
    moved = torch.nn.utils.parameters_to_vector(method.parameters()) - before
    assert moved.norm().item() == pytest.approx(0.01, rel=1e-3)


def test_a_plateau_stops_training_and_a_hardening_curriculum_is_no_plateau(tmp_path):
    same = {"steps": 60, "patience": 2, "batch": lambda _: vector_batch(16)}
    stuck = run(vector_method({}), tmp_path / "stuck", lr=1e-9, **same)
    assert stuck.stopped_early and stuck.step == 15
    learning = run(
        vector_method({"selection.kind": "curriculum"}), tmp_path / "on", lr=0.003, **same
    )
    assert learning.history[-1]["loss"] > learning.history[0]["loss"]
    assert learning.step == 60


def test_the_encoder_can_be_frozen_while_the_cluster_head_warms_up(tmp_path):
    settings = SELECTIONS["centres"] | {
        "selection.debias.freeze": True,
        "selection.debias.warmup": 0.5,
    }
    states = []
    for stop in (6, 10, 12):
        run(method := vector_method(settings), tmp_path, steps=20, observer=Silent(stop))
        states.append((method.towers["vector"].weight, method.selection.head.centres))
    assert torch.equal(states[0][0], states[1][0]) and not torch.equal(states[0][1], states[1][1])
    assert not torch.equal(states[1][0], states[2][0])


def test_checkpoints_go_by_the_clock_and_the_last_few_stay(tmp_path):
    run(vector_method({}), tmp_path / "often", steps=9, checkpoint_seconds=0, keep_checkpoints=2)
    run(vector_method({}), tmp_path / "seldom", steps=9, checkpoint_seconds=3600)
    assert Checkpoints(Location.of(tmp_path / "often")).steps() == [8, 9]
    assert Checkpoints(Location.of(tmp_path / "seldom")).steps() == [9]


def test_a_failed_write_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    run(vector_method({}), tmp_path, observer=Silent(3))

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="disk is full"):
        run(vector_method({}), tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["step-00000003.safetensors"]


def test_a_non_finite_loss_names_its_step_and_keeps_the_last_good_checkpoint(tmp_path):
    def batch(index):
        made = vector_batch(16, index)
        made.views[0]["x"][0] *= math.inf if index == 4 else 1
        return made

    with pytest.raises(DivergedError, match=r"loss is not finite at step 5\..*step-00000004"):
        run(vector_method({}), tmp_path, batch=batch, checkpoint_seconds=0)
    saved = Checkpoints(Location.of(tmp_path)).latest()
    assert saved.progress.step == 4 and all(
        each.isfinite().all() for each in saved.tensors.values()
    )


def machine(cores, gpus=0, bf16=False):
    return Machine(cores, gpus, 64 << 30, 16 << 30, bf16, bool(gpus))


@pytest.mark.parametrize(
    ("machines", "settings", "expected"),
    [
        ([machine(2, bf16=True)], {}, ("cpu", 1, 2, "bf16")),
        ([machine(2)], {"cluster.workers": 2}, ("cpu", 2, 1, "fp32")),
        ([machine(32)], {}, ("cpu", 4, 7, "fp32")),
        ([machine(32, gpus=4), machine(64)], {}, ("cuda", 4, 2, "bf16")),
        ([machine(8, bf16=True), machine(8)], {}, ("cpu", 2, 7, "fp32")),
    ],
)
def test_defaults_fit_the_machines(machines, settings, expected):
    config = fit_to_machines(config_with(settings), machines, in_process=False)
    cluster = config.cluster
    assert (cluster.device, cluster.workers, cluster.threads, config.train.precision) == expected


@pytest.mark.parametrize(
    "settings", [{"cluster.workers": 3}, {"cluster.device": "cuda"}, {"cluster.threads": 4}]
)
def test_what_can_never_be_placed_is_refused(settings):
    with pytest.raises(InputError, match=r"room for|no such device"):
        fit_to_machines(config_with(settings), [machine(2)], in_process=False)


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"train.epochs": 3}, 12),
        ({"train.max_steps": 5000}, 5000),
        ({"train.epochs": 1, "train.max_steps": 9}, 4),
    ],
)
def test_the_length_of_a_run(settings, steps):
    assert fit_to_data(config_with(settings), 1000).train.max_steps == steps


def test_a_checkpoint_of_another_shape_is_refused():
    saved = Checkpoint(Progress(), {"method.weight": torch.zeros(2, 3)})
    with pytest.raises(InputError, match=r"(?s)doesn't fit the encoder.*size mismatch"):
        saved.restore(torch.nn.Linear(4, 2, bias=False), None)
