"""Settings of `contraray rerank`. They are no part of a training run's `Config`."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from contraray.config.loading import Overrides, checked, nearest_setting, pairs_of
from contraray.config.section import Section
from contraray.config.settings import Data
from contraray.errors import InputError

Scorer = Literal["baseline", "weighted", "contrastive"]


class Rerank(Section):
    scorer: Scorer = "contrastive"
    """What measures preference."""
    alpha: float = Field(default=0.7, ge=0, le=1)
    """Share of the score that is preference. The rest is confidence."""
    decay: float = Field(default=1.0, ge=0)
    """λ: after `t` rounds, the intent's share of the user's vector is `e^{−λt}`."""
    dislike_share: float = Field(default=0.3, ge=0, le=10)
    """How much of the disliked items' mean is taken from the liked items'."""
    boost: float = Field(default=0.1, ge=0, le=100)
    """`weighted`: the gain for features that every liked item has."""
    penalty: float = Field(default=0.1, ge=0, le=1)
    """`weighted`: the loss for features that every disliked item has."""
    loss: Literal["cosine", "euclidean"] = "cosine"
    """The triplet loss's measure."""
    margin: float = Field(default=0.05, gt=0, le=2)
    """How much nearer than a disliked item a liked one should be."""
    width: int = Field(default=32, ge=1, le=1024)
    """Of the network's hidden layer."""
    steps: int = Field(default=10, ge=0, le=10_000)
    """Training steps in a round, each on all of the user's triplets."""
    lr: float | None = Field(default=None, gt=0, le=10)
    """Their learning rate. Unset: 0.1, or 0.003 for a network that other users have trained."""
    shared_steps: int = Field(default=500, ge=1, le=100_000)
    """Training steps on other users' ratings, if any are given."""
    shared_lr: float = Field(default=0.1, gt=0, le=10)
    """Their learning rate."""
    shared_margin: float = Field(default=0.2, gt=0, le=2)
    """Their margin."""
    seed: int = Field(default=0, ge=0)
    """Seed of the network's first weights, and of the draws from other users."""


class Tables(Data):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    confidence_column: str | None = None
    """Unset: `confidence`, `participation_index`, `score` or the like."""
    tags_column: str | None = None
    """Column of each candidate's features. Unset: `pattern`, `features`, `tags` or the like."""
    vector_column: str | None = None
    """Column of embeddings. Unset: `embedding` or `vector`."""
    user_column: str | None = None
    """Of a table of ratings. Unset: `user_id`, `user` or the like."""
    item_column: str | None = None
    """Of a table of ratings. Unset: `item`, `id`, or the first other name that ends in `id`."""
    rating_column: str | None = None
    """Stars, or words such as `like` and `dislike`. Unset: `rating`, `liked` or the like."""
    like_from: float | None = None
    """The lowest rating that is a like. Unset: 4 of 5 stars, or 1 of −1, 0 and 1."""
    dislike_to: float | None = None
    """The highest that is a dislike. Unset: 3 of 5 stars, 0 of 0 and 1, or −1."""
    category_column: str | None = None
    """Of a table of places. Unset: `category`, `type`, `poiCat` or the like."""
    latitude_column: str | None = None
    """Of a table of places, in degrees. Unset: `lat`, `latitude` or the like."""
    longitude_column: str | None = None
    """Unset: `lon`, `lng`, `longitude` or the like."""

    @model_validator(mode="after")
    def _likes_are_above_dislikes(self) -> Self:
        low, high = self.dislike_to, self.like_from
        if low is not None and high is not None and low >= high:
            raise ValueError("dislike_to must be under like_from")
        return self


class Experiment(Section):
    rounds: int = Field(default=10, ge=1, le=1000)
    """Rounds of feedback."""
    per_round: int = Field(default=5, ge=1)
    """Items that a user judges in each."""
    k: int = Field(default=10, ge=1)
    """Of precision@k and NDCG@k."""
    held_out: float = Field(default=0.5, gt=0, lt=1)
    """Share of each user's likes, and of their dislikes, that is scored and never fed back."""
    seed: int = Field(default=0, ge=0)
    """Seed of that split."""


class Reranking(Section):
    rerank: Rerank = Rerank()
    data: Tables = Tables()
    experiment: Experiment = Experiment()

    def changed(self, overrides: Overrides) -> "Reranking":
        tree = self.model_dump()
        names = [f"{section}.{key}" for section in tree for key in tree[section]]
        for name, value in pairs_of(overrides).items():
            if name not in names:
                raise InputError(
                    f'Re-ranking has no setting "{name}". {nearest_setting(name, names)}'
                )
            section, _, key = name.partition(".")
            tree[section][key] = value
        return Reranking(**{name: checked(type(was), tree[name], name) for name, was in self})
