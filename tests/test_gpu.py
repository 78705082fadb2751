"""Each kind of data trains on a GPU, and embeds there as on a CPU. It needs no Ray or MLflow."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from contraray import towers
from contraray.storage import Location
from contraray.training import loop
from contraray.training.checkpoints import Checkpoints
from runs import first_batch, job_for
from support import TINY, Silent
from texts import tiny_transformer
from training_cases import CASES, get_losses, train_case

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ON_GPU = {"cluster.device": "cuda", "train.epochs": 999}


@pytest.mark.parametrize("name", CASES)
def test_loss_decreases_and_embeddings_match_the_cpu(name, tmp_path):
    settings = ON_GPU | {"train.max_steps": 60, "train.precision": "bf16"}
    job, rows = train_case(name, tmp_path, settings)
    assert get_losses(rows)[-1] < get_losses(rows)[0]
    model = job.model(job.checkpoints.latest())
    assert model.device.type == "cuda"
    items = ["bread"] if name == "clip" else CASES[name][0]()
    on_gpu = model.embed(items)
    np.testing.assert_allclose(type(model)(model.towers, {}, "cpu").embed(items), on_gpu, atol=1e-3)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
@pytest.mark.parametrize("name", CASES)
def test_compiled_losses_match_eager_losses(name, mode, tmp_path):
    torch.compiler.reset()
    settings = ON_GPU | {"train.max_steps": 8, "train.log_steps": 1}
    _, expected = train_case(name, tmp_path / "eager", settings)
    _, actual = train_case(name, tmp_path / "compiled", settings | {"train.compile": mode})
    assert get_losses(actual) == pytest.approx(get_losses(expected), rel=0.02)


@pytest.mark.parametrize(
    "recipe",
    ["simclr", "moco", "instdisc", "graph", "node", "dgi", "vector", "text", "cpc", "clip"],
)
def test_training_has_no_wait_between_logging_steps(recipe, digits_file, tmp_path, monkeypatch):
    steps = {"train.max_steps": 60, "train.log_steps": 20, "cluster.device": "cuda"}
    data, settings = (CASES[recipe][0](), {}) if recipe in CASES else (digits_file, TINY)
    job, backward = job_for(data, recipe, **settings | steps), loop.backward

    def watched(model, batch, step, settings):
        torch.cuda.set_sync_debug_mode("default" if step.measure else "error")
        return backward(model, batch, step, settings)

    monkeypatch.setattr(loop, "backward", watched)
    try:
        replace(job, checkpoints=Checkpoints(Location.of(tmp_path))).run(watcher := Silent())
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert watcher.rows[-1]["unweighted_loss"] < watcher.rows[-1]["chance_loss"]


def test_a_transformers_micro_batches_replay_their_dropout(tmp_path, monkeypatch):
    settings = {"encoder.name": tiny_transformer(tmp_path, dropout=0.5), "train.micro_batch": 8}
    job = job_for(CASES["text"][0](), "simcse", **settings)
    tower, view = job.method().towers["text"].cuda().train(), first_batch(job).views[0]

    def gradients():
        torch.manual_seed(0)
        return torch.autograd.grad(tower(view).sin().sum(), list(tower.parameters()))

    replayed = gradients()
    monkeypatch.setattr(towers, "checkpoint", lambda run, *arguments, **_: run(*arguments))
    torch.testing.assert_close(replayed, gradients(), atol=1e-3, rtol=1e-3)
