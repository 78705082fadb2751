"""Re-ranking on MovieLens: each scorer is tuned on validation users, and scored on test users.

Neither group has any rating in the embeddings, the confidences or the shared network.
"""

import functools
import io
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from contraray.config.rerank import Experiment, Rerank, Tables
from contraray.preference.candidates import unit
from contraray.preference.experiment import AMONG, curves, replay, split_users
from contraray.preference.plot import plot
from contraray.preference.profile import Profile
from contraray.preference.ratings import read_ratings
from contraray.preference.sharing import shared_network
from contraray.workflows.rerank_space import Space
from harness import data, record

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
FIGURE = Path(__file__).parents[1] / "docs" / "rerank.png"
PROTOCOL = Experiment(rounds=10, per_round=5, k=10, held_out=0.5)
USER = {"decay": [0.1, 0.3, 1, 3], "dislike_share": [0, 0.15, 0.3, 0.5, 0.75, 1, 1.5]}
OWN = {
    "weighted": {"boost": [0.1, 0.3, 1, 3], "penalty": [0.1, 0.3, 1]} | USER,
    "contrastive": {"margin": [0.05, 0.2, 1], "lr": [0.01, 0.03, 0.1, 0.3]},
    "shared": {"lr": [0.003, 0.03], "dislike_share": [0, 0.3]},
}
OWN["contrastive"] |= {"dislike_share": [0, 0.3, 0.5], "width": [32, 64]}
ALPHAS = [0.3, 0.5, 0.7, 1]
START = Rerank(decay=0.5, dislike_share=0.5, boost=0.3, penalty=0.3, margin=0.2, width=64, lr=0.03)
TUNED = {"alpha", *itertools.chain(*OWN.values())}

ratings = pd.read_csv(data("movielens_small") / "ratings.csv")
counts = ratings.assign(likes=ratings.rating >= 4, dislikes=ratings.rating <= 3).groupby("userId")
active = counts[["likes", "dislikes"]].sum().query("likes >= 40 and dislikes >= 40").index
active = np.random.default_rng(0).permutation(active)
GROUPS = {"validation": active[:60], "test": active[60:140]}
others = ratings[~ratings.userId.isin(active[:140])]
others = others[others.groupby("movieId").rating.transform("size") >= 5]

liked = others.assign(like=others.rating >= 4)
movies = pd.read_csv(data("movielens_small") / "movies.csv").merge(
    liked.groupby("movieId").like.sum().rename("confidence").reset_index()
)
movies["text"] = movies.title + ": " + movies.genres.str.replace("|", ", ")
matrix = liked.assign(x=np.where(liked.like, 1, 0.05)).pivot_table("x", "movieId", "userId")
left, sizes, _ = np.linalg.svd(matrix.loc[movies.movieId].fillna(0), full_matrices=False)
by_text = Space(movies, Tables(), ENCODER).candidates
SPACES = {"text": by_text, "ratings": replace(by_text, vectors=unit(left[:, :64] * sizes[:64]))}
CASES = list(itertools.product(SPACES, AMONG))


@functools.cache
def rated_by(group):
    table = others if group == "others" else ratings[ratings.userId.isin(GROUPS[group])]
    return read_ratings(table, by_text, Tables()).by_user


@functools.cache
def shared(space, settings):
    return shared_network(SPACES[space].vectors, rated_by("others"), settings)


@functools.cache
def replayed(group, space, name, settings):
    """`[users, rounds, among, metric]`."""
    candidates, start = SPACES[space], None
    if name == "shared":
        start = shared(space, settings.model_copy(update={"lr": 1, "alpha": 1, "decay": 1}))
    profile = Profile(candidates, settings, shared=start)
    users = split_users(candidates, rated_by(group), PROTOCOL)
    return np.array([replay(profile, user, PROTOCOL) for user in users])


def ndcg(group, space, among, name, settings):
    """For each user, the mean over rounds 1 to 10."""
    return replayed(group, space, name, settings)[:, 1:, AMONG.index(among), 1].mean(1)


def tuned(cases, names=tuple(OWN), free_alpha=None, limits=None):
    """The baseline gets a full grid. The others start from its best, and try one setting at a
    time. Given that result as `free_alpha`, α joins the grid, and is what the others try."""

    def best(name, start, choices):
        choices = {key: (limits or {}).get(key, values) for key, values in choices.items()}
        tried = [
            start.model_copy(update=dict(zip(choices, values, strict=True)))
            for values in itertools.product(*choices.values())
        ]
        return max(tried, key=lambda s: np.mean([ndcg("validation", *c, name, s) for c in cases]))

    alphas = {"alpha": ALPHAS} if free_alpha else {}
    plain = START.model_copy(update={"scorer": "baseline"})
    found = {"confidence": plain.model_copy(update={"alpha": 0})}
    found["baseline"] = best("baseline", plain, USER | alphas)
    for name in names:
        scorer = "contrastive" if name == "shared" else name
        found[name] = (free_alpha or {}).get(name) or found["baseline"]
        found[name] = found[name].model_copy(update={"scorer": scorer})
        for key, values in (alphas or OWN[name]).items():
            found[name] = best(name, found[name], {key: {*values, getattr(found[name], key)}})
    return found


def results(title, case, chosen):
    base = ndcg("test", *case, "baseline", chosen["baseline"])
    draws = np.random.default_rng(0).integers(len(base), size=(2000, len(base)))
    for name, settings in chosen.items():
        own = ndcg("test", *case, name, settings)
        low, high = np.quantile(own[draws].mean(1) / base[draws].mean(1) - 1, [0.025, 0.975])
        last = replayed("test", case[0], name, settings)[:, -1, AMONG.index(case[1]), 1]
        yield {
            **{"tuned": title, "space": case[0], "among": case[1], "scorer": name},
            "validation": ndcg("validation", *case, name, settings).mean(),
            **{"test": own.mean(), "last_round": last.mean()},
            **{"gain": own.mean() / base.mean() - 1, "gain_low": low, "gain_high": high},
            "settings": " ".join(f"{k}={v}" for k, v in settings if k in TUNED),
        }


def for_all_cases():
    """The defaults. One round must not erase a real intent, and a dislike must count."""
    limits = {"decay": [0.1, 0.3, 1], "dislike_share": [0.3, 0.5, 0.75]}
    chosen = tuned(CASES, ["weighted", "contrastive"], limits=limits)
    chosen["shared"] = chosen["contrastive"].model_copy(update={"lr": None})
    for case in CASES:
        yield from results("for all four", case, chosen)


def for_each_case():
    drawn = {}
    for space, among in CASES:
        chosen = tuned([(space, among)])
        yield from results("for this case", (space, among), chosen)
        freer = tuned([(space, among)], free_alpha=chosen)
        yield from results("alpha too", (space, among), freer)
        found = curves({name: replayed("test", space, name, s) for name, s in chosen.items()})
        title = f"embedded by {space}"
        drawn[title] = drawn.get(title, []) + [row for row in found if row["among"] == among]
    picture = Image.open(io.BytesIO(plot(drawn, PROTOCOL.k))).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE).save(FIGURE, optimize=True)


if __name__ == "__main__":
    print(f"{len(movies):,} movies, {len(others):,} ratings by {others.userId.nunique()} others")
    record("rerank_defaults", for_all_cases())
    record("rerank_quality", for_each_case())
