"""`train.compile` gives the eager losses on a CPU. tests/test_gpu.py covers both modes on a GPU."""

from dataclasses import replace

import pytest
import torch
from torch._dynamo.utils import counters

from support import Silent, assert_identical
from training_cases import CASES, get_losses, train_case

pytestmark = pytest.mark.integration
SETTINGS = {"train.max_steps": 5, "train.log_steps": 1, "cluster.device": "cpu"}
ONE_LAYER = {"encoder.options.layers": 1}


@pytest.fixture(autouse=True)
def reset_compiler(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "inductor"))
    torch.compiler.reset()
    counters.clear()


def assert_compiled_matches_eager(name, directory, settings):
    _, expected = train_case(name, directory / "eager", settings)
    _, actual = train_case(name, directory / "compiled", settings | {"train.compile": "default"})
    assert get_losses(actual) == pytest.approx(get_losses(expected), rel=1e-3)
    assert counters["stats"]["unique_graphs"] > 0


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"graph", "text", "cpc"}))
def test_traced_losses_match_eager_losses(name, tmp_path):
    """This traces the forward and backward passes, and skips the slow C++ compilation."""
    with torch.compiler.set_stance(force_backend="aot_eager"):
        assert_compiled_matches_eager(name, tmp_path, SETTINGS)


def test_compiled_text_encoder_matches_eager(tmp_path):
    assert_compiled_matches_eager("text", tmp_path, SETTINGS)


def test_compiled_graph_encoder_matches_eager_and_compiles_once(tmp_path):
    """Each batch has another size."""
    assert_compiled_matches_eager("graph", tmp_path, SETTINGS | ONE_LAYER)
    assert counters["stats"]["unique_graphs"] == 1


@pytest.mark.parametrize("name", ["graph", "gat"])
def test_compiled_run_resumes_to_identical_weights(name, tmp_path):
    settings = SETTINGS | ONE_LAYER | {"train.compile": "default", "cluster.threads": 2}
    job, _ = train_case(name, tmp_path, settings)
    expected = job.checkpoints.latest().under("method.")
    job.checkpoints.folder.delete()
    replace(job, pause_at=2).run(Silent())
    torch.compiler.reset()
    job.run(Silent())
    assert_identical(job.checkpoints.latest().under("method."), expected)
    assert not torch.are_deterministic_algorithms_enabled()
