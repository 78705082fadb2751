"""Re-ranking's maths, against float64 formulas, torch's autograd and scikit-learn."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score
from sklearn.metrics.pairwise import haversine_distances
from threadpoolctl import threadpool_limits

from contraray import InputError
from contraray.config.rerank import Experiment, Rerank, Tables
from contraray.preference.candidates import Candidates, unit
from contraray.preference.experiment import precision_and_ndcg, replay, split_users
from contraray.preference.network import Network, Triplets, gradient
from contraray.preference.patterns import colocations, read_places
from contraray.preference.profile import Profile, Round
from contraray.preference.sharing import shared_network

seeds = st.integers(0, 10_000)


def candidates_at(vectors, features=None, confidences=None):
    count = len(vectors)
    confidences = np.full(count, 0.5) if confidences is None else confidences
    ids = [str(n) for n in range(count)]
    return Candidates(ids, [None] * count, features or [()] * count, confidences, unit(vectors))


def random_profile(seed, **settings):
    random = np.random.default_rng(seed)
    features = [tuple(random.choice([*"abcde"], n % 4, replace=False)) for n in range(30)]
    candidates = candidates_at(random.normal(size=(30, 6)), features, random.uniform(size=30))
    rounds = Round([0, 1, 2], [3]), Round([5], [2, 6])
    return Profile(candidates, Rerank(**settings), unit(random.normal(size=6)), rounds=rounds)


@given(seeds, st.sampled_from(["baseline", "weighted", "contrastive"]))
def test_each_scorer_follows_its_formula(seed, scorer):
    settings = {"decay": 0.4, "dislike_share": 0.6, "boost": 2, "penalty": 1, "margin": 2}
    profile = random_profile(seed, scorer=scorer, **settings)
    p, features = profile.candidates.vectors.astype(float), profile.candidates.features
    liked, disliked = [0, 1, 5], [2, 3, 6]  # The second round changed its mind about 2.
    feedback, beta = p[liked].mean(0) - 0.6 * p[disliked].mean(0), np.exp(-0.4 * 2)
    u = beta * profile.intent + (1 - beta) * feedback / np.linalg.norm(feedback)
    u /= np.linalg.norm(u)
    if scorer == "contrastive":
        a, b, c = profile.network
        assert c.any()
        p, u = (x + np.maximum(x @ a + b, 0) @ c for x in (p, u))
    cosines = p @ u / np.linalg.norm(p, axis=1) / np.linalg.norm(u)
    preference = (cosines - cosines.min()) / np.ptp(cosines)
    if scorer == "weighted":
        share = lambda name, rows: np.mean([name in features[row] for row in rows])  # noqa: E731
        gains = [[2 * share(f, liked) - share(f, disliked) for f in own] for own in features]
        preference *= [1 + np.mean(each or 0) for each in gains]
        preference /= max(1, preference.max())
    scores = profile.scores()
    np.testing.assert_allclose(scores.similarity, cosines, atol=1e-5)
    expected = 0.7 * preference + 0.3 * profile.candidates.confidences
    np.testing.assert_allclose(scores.score, expected, atol=1e-5)
    assert 0 <= scores.preference.min() <= scores.preference.max() <= 1


@given(seeds, st.sampled_from(["cosine", "euclidean"]), st.integers(1, 3), st.integers(1, 6))
def test_the_gradient_is_that_of_torchs_triplet_loss(seed, loss, users, likes):
    random = np.random.default_rng(seed)
    network = Network(*(random.normal(size=shape) / 3 for shape in [(5, 7), 7, (7, 5)]))
    vectors = random.normal(size=(users, 8, 5))
    a, b, c = weights = [torch.tensor(each, requires_grad=True) for each in network]
    x = torch.tensor(vectors)
    f = F.normalize(x + (x @ a + b).relu() @ c, dim=2)
    triplets = itertools.product(range(users), range(1, 1 + likes), range(1 + likes, 8))
    sides = torch.stack([f[user, [0, like, dislike]] for user, like, dislike in triplets], 1)
    distance = {"cosine": lambda p, q: 1 - (p * q).sum(1), "euclidean": None}[loss]
    F.triplet_margin_with_distance_loss(*sides, distance_function=distance, margin=0.3).backward()
    found = gradient(network, Triplets(vectors, likes), Rerank(loss=loss, margin=0.3))
    for own, expected in zip(found, weights, strict=True):
        np.testing.assert_allclose(own, expected.grad, atol=1e-4)


def test_contrastive_is_the_baseline_until_it_has_both_signs():
    profile = random_profile(0, scorer="contrastive")
    for rounds in ([], [Round([1], [])], [Round([], [1])], [Round([1], [2]), Round([2], [])]):
        waiting = profile.with_rounds(rounds)
        baseline = waiting.with_settings(Rerank(scorer="baseline"))
        assert waiting.scorer == "baseline"
        np.testing.assert_array_equal(waiting.scores().score, baseline.scores().score)
    assert profile.scorer == "contrastive"


def test_the_number_of_threads_changes_no_bit():
    candidates = candidates_at(np.random.default_rng(0).normal(size=(3001, 384)))
    profile = Profile(candidates, Rerank(margin=1))
    found = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            found.append(profile.after(Round(range(500), range(500, 1001))).scores().score)
    np.testing.assert_array_equal(*found)


def test_the_network_learns_a_taste_that_no_one_direction_holds():
    random = np.random.default_rng(0)
    corners = np.array([[1, 1, 1], [-1, -1, 1], [1, -1, 1], [-1, 1, 1]])
    candidates = candidates_at(np.tile(corners, (50, 1)) + random.normal(0, 0.15, (200, 3)))
    is_liked = np.arange(200) % 4 < 2
    feedback = Round(*(np.flatnonzero(each[:24]).tolist() for each in (is_liked, ~is_liked)))

    def accuracy(**settings):
        profile = Profile(candidates, Rerank(dislike_share=0.3, **settings), rounds=(feedback,))
        return is_liked[profile.scores().best_first(np.arange(24, 200))[:88]].mean()

    assert accuracy(scorer="baseline") < 0.65
    assert accuracy(scorer="contrastive", steps=50, lr=0.1, margin=0.3) > 0.95


def test_other_users_teach_which_directions_matter():
    """Taste is the sign of one coordinate among many louder ones."""
    random = np.random.default_rng(0)
    sides = np.arange(300) % 2
    candidates = candidates_at(np.column_stack([sides - 0.5, random.normal(size=(300, 9))]))
    ratings = {
        str(user): Round(*(rows[sides[rows] == (user + n) % 2].tolist() for n in (0, 1)))
        for user, rows in enumerate(random.choice(300, 40, replace=False) for _ in range(40))
    }
    settings = Rerank(scorer="contrastive", shared_steps=100)
    alone = Profile(candidates, settings, rounds=(Round([0, 2, 4], [1, 3, 5]),))
    taught = replace(alone, shared=shared_network(candidates.vectors, ratings, settings))
    own, shared = (sides[p.scores().best_first(np.arange(6, 300))[:100]] for p in (alone, taught))
    assert (shared == 0).mean() > 0.95 > 0.8 > (own == 0).mean()


@given(st.lists(st.booleans(), min_size=2, max_size=25).filter(any), st.integers(1, 12))
def test_ndcg_is_scikit_learns(hits, k):
    precision, ndcg = precision_and_ndcg(hits[:k], sum(hits), k)
    assert ndcg == pytest.approx(ndcg_score([hits], [-np.arange(len(hits))], k=k))
    assert precision == sum(hits[:k]) / k


def test_held_out_ratings_reach_neither_the_intent_nor_the_feedback(monkeypatch):
    start, fed = random_profile(1, scorer="contrastive").with_rounds([]), []
    ratings, settings = {"u": Round(range(12), range(12, 24))}, Experiment(rounds=5, per_round=3)
    (user,) = split_users(start.candidates, ratings, settings)
    held_out = set(user.held_out.tolist())
    assert len(held_out) == 12 and held_out | set(user.known) == set(range(24))
    features = [("z",) if n in held_out else ("a",) * (n < 12) for n in range(30)]
    (other,) = split_users(replace(start.candidates, features=features), ratings, settings)
    known_likes = start.candidates.vectors[sorted(set(range(12)) - held_out)]
    np.testing.assert_allclose(other.intent, unit(known_likes.mean(0)), atol=1e-6)

    after = Profile.after
    monkeypatch.setattr(Profile, "after", lambda self, new: fed.append(new) or after(self, new))
    found = replay(start, user, settings)
    assert sorted(row for each in fed for rows in each for row in rows) == sorted(user.known)
    assert all(row < 12 for each in fed for row in each.liked) and len(fed) == 4
    first = replace(start, intent=user.intent).scores().score[user.held_out]
    assert found[0, 0, 1] == pytest.approx(ndcg_score([user.held_out < 12], [first], k=10))
    assert found.shape == (6, 2, 2) and (found[4] == found[5]).all()


@given(seeds, st.sampled_from([(48, 2), (0, 180), (89.99, 0)]), st.sampled_from([0.01, 0.4]))
def test_patterns_are_those_of_a_search_over_every_pair_of_places(seed, centre, lowest):
    random = np.random.default_rng(seed)
    kinds, degrees = random.choice([*"abcde"], 40), centre + random.uniform(-0.01, 0.01, (40, 2))
    degrees[:, 1] = (degrees[:, 1] + 180) % 360 - 180
    is_near = haversine_distances(np.radians(degrees)) * 6_371_009 <= 500
    expected = {}
    for pattern in (p for n in (2, 3, 4) for p in itertools.combinations(sorted(set(kinds)), n)):
        has_all = np.all([is_near[:, kinds == kind].any(1) for kind in pattern], axis=0)
        if (index := min(has_all[kinds == kind].mean() for kind in pattern)) >= lowest:
            expected[pattern] = index
    places = read_places([{"Type": kinds, "Lon": degrees[:, 1], "Lat": degrees[:, 0]}], Tables())
    found = colocations(places, 500, lowest, 4)
    assert {tuple(row["pattern"]): row["participation_index"] for row in found} == expected
    assert [row["participation_index"] for row in found] == sorted(expected.values())[::-1]


def test_too_many_categories_or_patterns_are_refused(monkeypatch):
    def crowd(count):
        table = {"category": [f"c{n}" for n in range(count)], "x": [0] * count, "y": [0] * count}
        return read_places([table], Tables())

    with pytest.raises(InputError, match="1,001 categories"):
        colocations(crowd(1001), 1, 0.1, 3)
    monkeypatch.setattr("contraray.preference.patterns.MOST_PATTERNS", 1000)
    with pytest.raises(InputError, match="over 1,000 patterns"):
        colocations(crowd(30), 1, 0.1, 30)
