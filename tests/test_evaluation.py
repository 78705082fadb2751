import numpy as np
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier

from contraray.contrast.measures import effective_rank, rank_of
from contraray.evaluation import plots, probes


def test_knn_agrees_with_scikit_learn(digits):
    features, labels = torch.tensor(digits[0]).flatten(1).float(), torch.tensor(digits[1])
    features += 150 * torch.randn(features.shape, generator=torch.Generator().manual_seed(0))
    peer = KNeighborsClassifier(20, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.1))
    expected = peer.fit(features[:1200], labels[:1200]).score(features[1200:], labels[1200:])
    found = probes.knn_accuracy(features[:1200], labels[:1200], features[1200:], labels[1200:], 20)
    assert found == pytest.approx(expected) and 0.3 < found < 0.9


def test_label_draws_take_a_share_of_each_class():
    labels = np.repeat([0, 1, 3], [2000, 100, 2])
    draws = probes.label_draws(labels, 0.01, seed=0)
    assert [np.bincount(labels[rows]).tolist() for rows in draws] == [[20, 5, 0, 2]] * 3
    assert set(draws[0]) != set(draws[1])


@pytest.mark.parametrize("rank", [1, 3, 8])
def test_effective_rank_counts_equal_directions(rank):
    rows = torch.eye(8)[:rank].repeat(5, 1) @ torch.linalg.qr(torch.randn(8, 8)).Q
    assert effective_rank(rows.T @ rows) == pytest.approx(rank, rel=1e-3)
    assert rank_of(rows) == pytest.approx(rank, rel=1e-3) == rank_of(rows[:rank])


def test_smoothing_keeps_a_trend_and_calms_noise():
    line = np.linspace(5, 1, 200)
    noisy = line + np.random.default_rng(0).normal(size=200)
    np.testing.assert_allclose(plots.smooth(line), line)
    assert np.std(plots.smooth(noisy) - line) < 0.5
