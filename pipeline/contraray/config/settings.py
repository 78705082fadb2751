"""Every setting of a run."""

import re
from typing import Literal, Self

from pydantic import Field, JsonValue, PositiveInt, model_validator

from contraray.config.contrast import Contrast
from contraray.config.finetune import Finetune
from contraray.config.graph import Graph, Node
from contraray.config.image import Image
from contraray.config.search import Search
from contraray.config.section import Section
from contraray.config.text import Text
from contraray.config.vector import Vector


class Data(Section):
    id_column: str | None = None
    """Column of record ids. Unset: `id` if there is one, else the path or row number."""
    image_column: str | None = None
    """Column of image bytes, paths or URIs, or an .npz array's name. Unset: the obvious one."""
    text_column: str | None = None
    """Column of texts; `a,b` takes one from each, and `a+b` joins them. Unset: the obvious one."""
    left_column: str | None = None
    """Column of a pair's first side, such as a query or an image. Unset: the obvious one."""
    right_column: str | None = None
    """Column of a pair's other side. Unset: the obvious one."""
    negative_column: str | None = None
    """Column of hard negatives for the left side. Unset: `negative` or `hard_negative`."""
    label_column: str | None = None
    """Column of labels, used only to evaluate. Unset: `label`, `labels`, `class` or `target`."""
    group_column: str | None = None
    """Records with one value here are positives in the supervised objective; may be `label`."""
    feature_columns: tuple[str, ...] | None = None
    """Columns of features, categories included; `...` is all those of numbers. Unset: those."""
    source_column: str | None = None
    """Column of an edge's first end. Unset: `source`, `src`, `from`, `user_id` or the like."""
    target_column: str | None = None
    """Column of an edge's other end. Unset: the one that goes with the first."""
    weight_column: str | None = None
    """Column of an edge's weight. Unset: `weight`, if there is one."""
    encoding: str = "utf-8"
    """Encoding of text files."""
    separator: str | None = Field(default=None, min_length=1)
    """What lies between the cells of a text table, such as `\\t`. Unset: found from the file."""
    header: bool | None = None
    """Whether a CSV file or sheet starts with column names. Unset: judged from its first rows."""
    holdout: float | None = Field(default=None, ge=0, lt=1)
    """Share held out for scoring if there is no test split; of a large graph, its edges."""
    tuning: float | None = Field(default=None, gt=0, lt=1)
    """Share of the pairs or edges that `tune` sets aside to score its trials. Unset: 0.1 there."""
    max_bad_share: float = Field(default=0.2, ge=0, le=1)
    """Stop if more than this share of the records can't be used."""
    seed: int = Field(default=0, ge=0)
    """Seed of the shards' order, the held-out part and the probes."""


def is_class_name(name: str) -> bool:
    return bool(re.fullmatch(r"[\w.]+:\w+", name))


class Encoder(Section):
    name: str = "auto"
    """One of the modality's encoders, or your `module:Class`. `auto` suits the data."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments of the encoder, such as small-cnn's `width`."""
    head: tuple[PositiveInt, ...] | None = Field(default=None, max_length=8)
    """Widths of the projection head, or `[]`. Unset: what suits the encoder."""
    start_from: str | None = Field(default=None, min_length=1)
    """A model whose encoder, preprocessing and weights training starts from. Unset: none."""
    start_hash: str | None = Field(default=None, pattern="^[0-9a-f]{16}$")
    """A hash of that encoder. Other weights under its name are refused. Unset: what it is now."""


class Pair(Section):
    left: Literal["image", "text", "graph", "vector"] | None = None
    """The kind of the left side. Unset: found from its column."""
    right: Literal["image", "text", "graph", "vector"] | None = None
    """The kind of the right side. Unset: found from its column."""
    shared: bool | None = None
    """Use one encoder for both sides. Unset: if they are of one kind."""
    encoder: Encoder = Encoder()


class Train(Section):
    epochs: int | None = Field(default=None, ge=1)
    """Passes over the data. Unset: what suits the data's kind and size."""
    max_steps: int | None = Field(default=None, ge=1)
    """Stop after this many steps. With `epochs` unset, it is the length of the run."""
    batch_size: int = Field(default=256, ge=1)
    """Records in a step, over all workers; never more than the data has."""
    micro_batch: int | None = Field(default=None, ge=2)
    """Encode this many records at a time, with gradient caching, to save memory."""
    seed: int = Field(default=0, ge=0)
    """Seed of the weights, the order of records and the views."""
    optimizer: Literal["adamw", "sgd", "lars"] = "adamw"
    """The optimiser."""
    lr: float | None = Field(default=None, gt=0)
    """Peak rate. Unset: adamw 0.001 (small-cnn 0.006); sgd 0.06, lars 1.2 per 256 of a batch."""
    weight_decay: float | None = Field(default=None, ge=0)
    """Spares biases and norms. Unset: adamw 0.05 (small-cnn 0.5), sgd 5e-4, lars 1e-6."""
    warmup: float = Field(default=0.05, ge=0, le=1)
    """Share of the steps over which the learning rate rises. A cosine decay follows."""
    clip: float | None = Field(default=5.0, gt=0)
    """Largest gradient norm."""
    patience: int | None = Field(default=None, ge=1)
    """Stop after this many checks with no gain in the loss over all negatives. Unset: never."""
    check_steps: int | None = Field(default=None, ge=1)
    """Steps between those checks. Unset: an epoch, and at least 100."""
    min_gain: float = Field(default=0.001, ge=0)
    """The relative fall of the loss that counts as a gain."""
    precision: Literal["fp32", "bf16"] | None = None
    """Precision of the encoder in training. Unset: bf16 where the hardware has it."""
    compile: Literal["default", "reduce-overhead"] | None = None
    """A mode of `torch.compile` for the encoder; the second uses CUDA graphs. Unset: none."""
    log_steps: int = Field(default=10, ge=1)
    """Steps between logged metrics."""
    checkpoint_seconds: float = Field(default=60, ge=0)
    """Time between checkpoints."""
    keep_checkpoints: int = Field(default=3, ge=1)
    """How many of the latest checkpoints stay."""
    lanes: int = Field(default=64, ge=1)
    """Independent streams of records that make up a batch; the most workers a run can use."""


class Cluster(Section):
    workers: int | None = Field(default=None, ge=1)
    """Training processes. Unset: one per GPU, or one per 8 cores."""
    min_workers: int | None = Field(default=None, ge=1)
    """Go on with as few as this when nodes are lost, and grow when they return. Unset: never."""
    max_failures: int = Field(default=3, ge=0)
    """How often in a row workers may be lost with no new checkpoint between."""
    wait_seconds: float = Field(default=600, ge=0)
    """How long to wait for lost nodes to be replaced."""
    threads: int | None = Field(default=None, ge=1)
    """CPU threads of each worker. Unset: its share of the cores."""
    device: Literal["cpu", "cuda"] | None = None
    """Where to train. Unset: cuda if there is a GPU."""
    views_in: Literal["tasks", "worker"] | None = None
    """Who makes the views. Unset: Ray Data tasks if CPU training leaves cores free for them."""

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min_workers and self.min_workers > (self.workers or 0):
            raise ValueError("cluster.min_workers needs a cluster.workers of at least that")
        return self


class Evaluation(Section):
    neighbours: int = Field(default=20, ge=1)
    """k of the kNN probe."""
    label_share: float = Field(default=0.01, gt=0, le=1)
    """Share of the training labels that the linear probe gets, and at least 5 a class."""
    prompt: str = "{}"
    """The text that stands for a label, which replaces `{}`, when a text tower classifies."""
    max_train: int = Field(default=60_000, ge=1)
    """Most training records that are embedded for the probes and published."""
    max_test: int = Field(default=10_000, ge=1)
    """Most test records that are scored and published; the same for validation records."""


class Storage(Section):
    uri: str | None = None
    """Folder or URI of the cache and checkpoints; all nodes must reach it. Unset: the home."""


class Mlflow(Section):
    experiment: str = Field(default="contraray", min_length=1)
    """The experiment that holds the run."""


class Config(Contrast):
    modality: Literal["image", "text", "graph", "node", "vector", "pair"] = "image"
    """The kind of data. The commands find it from the data unless it is set."""
    data: Data = Data()
    image: Image = Image()
    text: Text = Text()
    graph: Graph = Graph()
    node: Node = Node()
    vector: Vector = Vector()
    pair: Pair = Pair()
    encoder: Encoder = Encoder()
    train: Train = Train()
    cluster: Cluster = Cluster()
    evaluation: Evaluation = Evaluation()
    finetune: Finetune = Finetune()
    storage: Storage = Storage()
    mlflow: Mlflow = Mlflow()
    search: Search = Search()

    @property
    def parents(self) -> list[str]:
        """The models that training starts from. Two towers may have one each."""
        named = (each.start_from for each in (self.encoder, self.pair.encoder))
        return list(dict.fromkeys(filter(None, named)))

    def shaping(self, kind: str) -> dict[str, JsonValue]:
        section: Section = getattr(self, kind)
        return section.model_dump(include=set(section.SHAPING))

    def without_search(self) -> "Config":
        return self.model_copy(update={"search": Search()})

    @model_validator(mode="after")
    def _groups_go_with_the_supervised_objective(self) -> Self:
        if (self.objective.kind == "supervised") != (self.data.group_column is not None):
            raise ValueError(
                "objective.kind=supervised and data.group_column go together: "
                "the objective takes its positives from that column, and nothing else reads it"
            )
        return self

    @model_validator(mode="after")
    def _local_global_needs_one_graph(self) -> Self:
        if self.objective.kind == "local-global" and self.modality != "node":
            raise ValueError("local-global sets nodes against their graph: it needs modality=node")
        return self

    @model_validator(mode="after")
    def _the_pairing_suits_the_data(self) -> Self:
        if (self.pairing.kind == "columns") != (self.modality == "pair"):
            raise ValueError("pairing.kind=columns and modality=pair go together")
        if self.pairing.kind == "future" and self.modality not in ("text", "vector"):
            raise ValueError("pairing.kind=future needs sequences: modality=text or vector")
        if self.negatives.views == "given" and self.modality != "pair":
            raise ValueError("negatives.views=given needs modality=pair")
        if self.data.negative_column and self.negatives.kind != "batch":
            raise ValueError("hard negatives join the batch's, so they need negatives.kind=batch")
        return self

    @model_validator(mode="after")
    def _batches_hold_negatives(self) -> Self:
        if self.negatives.kind == "batch" and self.train.batch_size == 1:
            raise ValueError("train.batch_size=1 leaves no other record to be a negative")
        return self
