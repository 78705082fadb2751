"""Settings that make up a method, and the combinations that make no sense."""

from typing import Literal, Self

from pydantic import Field, model_validator

from contraray.config.section import Section


class Pairing(Section):
    kind: Literal["views", "weights", "columns", "future"] = "views"
    """The positive: another view, that through perturbed weights, a pair's side, a later step."""
    noise: float = Field(default=1.0, ge=0)
    """Deviation of that perturbation, relative to each weight tensor's own."""


class Objective(Section):
    kind: Literal[
        "infonce",
        "decoupled",
        "supervised",
        "nce",
        "n-pair",
        "tuplet",
        "triplet",
        "cosine-triplet",
        "pair-margin",
        "local-global",
    ] = "infonce"
    """The loss."""
    temperature: float | None = Field(default=None, ge=0.01, le=100)
    """Of infonce, decoupled, supervised and nce. Unset: what suits the data."""
    learn_temperature: bool = False
    """Train the temperature too, from that value, never below 0.01."""
    margin: float = Field(default=1.0, gt=0)
    """Margin of triplet, cosine-triplet and pair-margin."""
    tuplet_size: int = Field(default=32, ge=1)
    """Negatives that tuplet deals to each anchor."""
    norm_penalty: float = Field(default=0.002, ge=0)
    """Weight of n-pair's L2 penalty on the embeddings."""
    proximal: float = Field(default=0.0, ge=0)
    """Weight of nce's pull towards the record's own bank row."""
    diversity: float = Field(default=0.0, ge=0)
    """Weight of a term that spreads the batch over all directions."""


class Negatives(Section):
    kind: Literal["batch", "queue", "bank"] = "batch"
    """The global batch, a queue of a momentum encoder's keys, or one stored row per record."""
    views: Literal["both", "other", "given"] = "both"
    """Batch negatives are both views, the other one, or only the anchor's own hard negative."""
    both_directions: bool = True
    """Let each view be the anchor in turn."""
    size: int = Field(default=4096, ge=1)
    """Length of the queue, or bank rows drawn at each step."""
    queue_momentum: float = Field(default=0.99, ge=0, le=1)
    """Share of the key encoder's weights that a step keeps."""
    bank_momentum: float = Field(default=0.5, ge=0, lt=1)
    """Share of a bank row that an update keeps."""

    @property
    def views_needed(self) -> int:
        """A bank already holds each record's other view."""
        return 1 if self.kind == "bank" and not self.both_directions else 2


class Curriculum(Section):
    pacing: Literal["root", "linear", "quadratic", "log"] = "linear"
    """How the share of negatives in use grows from the easiest to all."""
    score: Literal["cosine", "dot"] = "cosine"
    """What makes a negative hard."""
    draw: int | None = Field(default=None, ge=1)
    """Draw this many of the admitted negatives. Unset: use them all."""


class Debias(Section):
    head: Literal["centres", "gumbel"] = "centres"
    """Cluster centres with a Student-t kernel, or a linear layer with Gumbel-Softmax."""
    clusters: int | None = Field(default=None, ge=2, le=1024)
    """About 1.2 times the classes you expect. Unset: 12, growing with √N past 100,000 records."""
    weight: float = Field(default=0.3, ge=0, le=1)
    """Weight of a negative in the anchor's own cluster."""
    confidence: float = Field(default=0.6, ge=0, le=1)
    """Both records must be this sure of their cluster for the weight to apply."""
    warmup: float = Field(default=0.3, gt=0, lt=1)
    """Share of training before weights apply. The head starts from k-means halfway through it."""
    freeze: bool = False
    """Hold the encoder's weights still while the head warms up."""


class Selection(Section):
    kind: Literal["all", "curriculum", "debias"] = "all"
    """Which negatives count: all, the easiest first, or less those in the anchor's cluster."""
    mask_duplicates: bool = True
    """Never use an identical record as a negative."""
    curriculum: Curriculum = Curriculum()
    debias: Debias = Debias()


class Contrast(Section):
    """The four choices of a method. They sit at the top level of a recipe."""

    pairing: Pairing = Pairing()
    objective: Objective = Objective()
    negatives: Negatives = Negatives()
    selection: Selection = Selection()

    @property
    def views_needed(self) -> int:
        return 1 if self.pairing.kind == "future" else self.negatives.views_needed

    @property
    def encodes_views_together(self) -> bool:
        """Whether a record's two views go through the same weights, so that they can go at once."""
        return (self.pairing.kind, self.negatives.kind) == ("views", "batch")

    @model_validator(mode="after")
    def _refuse_senseless_combinations(self) -> Self:
        objective, negatives = self.objective.kind, self.negatives.kind
        selection = self.selection.kind
        one_way = (negatives, self.negatives.views, self.negatives.both_directions)
        refusals = {
            "pairing.kind=future ranks latents for predictions, so it needs negatives "
            "{kind: batch, views: other, both_directions: false}": self.pairing.kind == "future"
            and one_way != ("batch", "other", False),
            "pairs are compared side against side, so negatives.views can't be both, "
            "and negatives.kind can't be bank": self.pairing.kind == "columns"
            and (self.negatives.views == "both" or negatives == "bank"),
            "local-global's negatives are nodes with shuffled features, so it takes no other "
            "pairing, negatives or selection": objective == "local-global"
            and (self.pairing.kind, negatives, selection) != ("views", "batch", "all"),
            "nce tells a record's own bank row from noise rows, so it needs negatives.kind=bank": (
                objective == "nce" and negatives != "bank"
            ),
            f"nce assumes uniformly drawn noise, which selection.kind={selection} would skew": (
                objective == "nce" and selection != "all"
            ),
            "n-pair's negatives are the other pairs' positives, so it needs negatives.kind=batch": (
                objective == "n-pair" and negatives != "batch"
            ),
            "tuplet compares unnormalised embeddings, and a bank holds unit vectors": (
                objective == "tuplet" and negatives == "bank"
            ),
            f"supervised keeps every record in its denominator, and selection.kind={selection} "
            "would take positives out of it": objective == "supervised" and selection != "all",
            f"{objective} has no temperature that can be learned": (
                self.objective.learn_temperature
                and objective not in ("infonce", "decoupled", "supervised")
            ),
        }
        for reason, applies in refusals.items():
            if applies:
                raise ValueError(reason)
        return self
