import math
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import contraray
from contraray.contrast import kernel
from contraray.networks.activations import unit_rows


def dense_nt_xent(a, b, temperature):
    rows = F.normalize(torch.cat([a, b]).double())
    logits = (rows @ rows.T / temperature).masked_fill(torch.eye(len(rows)).bool(), -math.inf)
    return F.cross_entropy(logits, torch.arange(len(rows)).roll(len(a)))


def pair(count, width=8, seed=0):
    random = torch.Generator().manual_seed(seed)
    a = torch.randn(count, width, generator=random)
    return a.requires_grad_(), (
        a.detach() + torch.randn(a.shape, generator=random)
    ).requires_grad_()


def assert_same_with_gradients(ours, theirs, inputs, tolerance=1e-4):
    torch.testing.assert_close(ours.double(), theirs.double(), rtol=tolerance, atol=tolerance / 10)
    for mine, other in zip(*(torch.autograd.grad(x, inputs) for x in (ours, theirs)), strict=True):
        largest = max(other.abs().flatten().tolist(), default=0)
        torch.testing.assert_close(mine, other, rtol=0, atol=tolerance * (largest + 0.1))


@given(st.integers(1, 30), st.sampled_from([4, 6, 16, 512]), st.floats(0.01, 10), st.booleans())
def test_info_nce_is_the_dense_formula_at_any_size_and_temperature(
    monkeypatch, count, tile, temperature, learned
):
    monkeypatch.setitem(kernel.TILE, "cpu", tile)
    a, b = pair(count)
    tau = torch.tensor(temperature, requires_grad=True) if learned else temperature
    inputs = (a, b, tau) if learned else (a, b)
    assert_same_with_gradients(contraray.info_nce(a, b, tau), dense_nt_xent(a, b, tau), inputs)


def test_info_nce_agrees_with_lightly_across_real_tiles():
    from lightly.loss import NTXentLoss

    a, b = pair(700, 32)
    assert_same_with_gradients(contraray.info_nce(a, b, 0.2), NTXentLoss(0.2)(a, b), (a, b))


@given(
    st.integers(1, 20),
    st.integers(0, 25),
    st.sampled_from([3, 7, 64]),
    st.floats(0.1, 100),
    st.booleans(),
)
def test_weighted_log_sum_exp_is_the_dense_formula(monkeypatch, n, m, tile, scale, unit):
    monkeypatch.setitem(kernel.TILE, "cpu", tile)
    torch.manual_seed(n * m)
    a, c = (F.normalize(torch.randn(k, 5, dtype=torch.float64)).requires_grad_() for k in (n, m))
    weights = torch.rand(n, m, dtype=torch.float64) * (torch.rand(n, m) < 0.5)
    some = weights.sum(1) > 0
    ours = kernel.log_sum_exp(a, c, scale, [lambda _, rows, columns: weights[rows, columns]], unit)
    assert (ours[~some] == -math.inf).all()
    dense = (scale * a[some] @ c.T + weights[some].log()).logsumexp(1)
    assert_same_with_gradients(ours[some].square().sum(), dense.square().sum(), (a, c), 1e-9)


def test_a_bare_exp_would_overflow_where_the_kernel_does_not():
    a = torch.ones(3, 4)
    assert torch.tensor(1 / 0.01).exp().isinf()
    assert contraray.info_nce(a, a, 0.01).item() == pytest.approx(math.log(5), rel=1e-5)


@pytest.mark.parametrize("fill", [0.0, 1.0], ids=["zero vectors", "identical"])
def test_rows_that_say_nothing_give_chance_and_a_finite_gradient(fill):
    a = torch.full((5, 4), fill, requires_grad=True)
    loss = contraray.info_nce(a, a, 0.1)
    assert loss.item() == pytest.approx(math.log(9), rel=1e-5)
    assert torch.autograd.grad(loss, a)[0].isfinite().all()


def test_bf16_is_summed_in_float32_even_under_autocast():
    a, b = (x.detach().bfloat16().requires_grad_() for x in pair(600))
    with torch.autocast("cpu", torch.bfloat16):
        loss = contraray.info_nce(a, b, 0.1)
        loss.backward()
    assert loss.item() == pytest.approx(dense_nt_xent(a, b, 0.1).item(), rel=1e-5)
    (expected,) = torch.autograd.grad(dense_nt_xent(a, b, 0.1), a)
    torch.testing.assert_close(a.grad, expected)


def test_a_nan_reaches_the_loss():
    a, b = pair(4)
    assert contraray.info_nce(a * torch.nan, b, 0.1).isnan()


@pytest.mark.parametrize(("shape", "temperature"), [((3, 4), 0.1), ((2, 8), 0), ((2, 8), -1)])
def test_bad_arguments_are_named(shape, temperature):
    with pytest.raises(ValueError, match="must"):
        contraray.info_nce(torch.ones(2, 8), torch.ones(shape), temperature)


@pytest.mark.parametrize("tiled", ["log_sum_exp", "weighted_sum"])
def test_the_backward_pass_keeps_no_tiles(tiled):
    a, c = pair(3000, 4)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: kept.append(x.numel()) or x, lambda x: x
    ):
        if tiled == "log_sum_exp":
            kernel.log_sum_exp(a, c, 2.0)
        else:
            kernel.weighted_sum(lambda s, _: s.relu(), a, c)
    assert 0 < sum(kept) < 3000**2 / 20


MEMORY = """
import resource, sys, torch, contraray
from contraray.contrast.objectives import margins, terms
unit = 2**20 if sys.platform == "darwin" else 2**10
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
def run(count):
    a, b = torch.nn.functional.normalize(torch.randn(2, count, 16), dim=2).requires_grad_()
    (contraray.info_nce(a, b, 0.1) + margins.triplet(terms.Terms(a, b, b), 1.0).sum()).backward()
run(600); before = peak(); run(12_000); print(peak() - before)
"""


def test_memory_grows_with_the_samples_and_not_their_square():
    """One dense matrix of 12,000 pairs would take 2,200 MiB."""
    assert float(subprocess.check_output([sys.executable, "-c", MEMORY])) < 150


@pytest.mark.parametrize("kept", [0, 1 << 20, 1 << 30])
def test_bf16_tiles_stay_close_and_only_at_mild_temperatures(monkeypatch, kept):
    monkeypatch.setattr(kernel, "_BYTES_KEPT", kept)
    rows = F.normalize(pair(1300, 32)[0]).detach().requires_grad_()
    exact, coarse = (kernel.log_sum_exp(rows, None, 5.0, (), True, c) for c in (False, True))
    assert not torch.equal(exact, coarse)
    assert_same_with_gradients(coarse.sum(), exact.sum(), (rows,), 0.02)
    assert torch.equal(*(kernel.log_sum_exp(rows, None, 6.0, (), True, c) for c in (False, True)))


def test_unit_rows_are_torchs_with_a_zero_row_too():
    rows = torch.cat([pair(6)[0].detach(), 0 * pair(1)[0].detach()]).requires_grad_()
    weights = torch.linspace(-1, 2, rows.shape[1])
    found = [each(rows) for each in (unit_rows, torch.nn.functional.normalize)]
    torch.testing.assert_close(*found)
    torch.testing.assert_close(*(torch.autograd.grad((x * weights).sum(), rows) for x in found))
