"""Scores of the text, pair and sequence recipes. Name some of its parts to run only those."""

import sys

import numpy as np
import pandas as pd
import torch
from scipy.stats import spearmanr

from contraray.data.packing import with_split
from contraray.data.prepare import prepare
from contraray.evaluation.evaluate import evaluate
from contraray.modalities import reader_for
from corpora import chinese_titles, saved, sts, sts_sentences
from harness import data, fit, record, shards_of

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
CLOTHES = [
    "T-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
]


def row(name, job, model, progress, keys, shards=None):
    metrics = evaluate(model, shards or job.shards, job.config).metrics
    kept = {key: value for key, value in metrics.items() if key.startswith(keys)}
    return {
        "case": name,
        "threads": job.config.cluster.threads,
        "train_seconds": progress.seconds,
    } | kept


def trained(source, recipe, settings):
    return fit(source, recipe, {"cluster.threads": torch.get_num_threads()} | settings)


def thucnews(job, model):
    """Labels from dev, scores on test."""
    reader = reader_for(job.config, model.tower.modality.preprocessing)
    sources = reader.open([str(data(f"thucnews_titles/{name}.txt")) for name in ("dev", "test")])
    return prepare(list(map(with_split, sources, ["train", "test"])), job.config, reader=reader)


def topics():
    run = trained(saved("titles.txt", chinese_titles()), None, {"data.holdout": 0})
    yield row("THUCNews", *run, "linear", thucnews(*run[:2]))
    settings = {"data.text_column": "2+3", "data.holdout": 0.25}
    yield row("AG News", *trained(data("ag_news/test.csv"), None, settings), "linear")


def cpc():
    run = trained(saved("titles.txt", chinese_titles()), "cpc", {"data.holdout": 0})
    yield row("THUCNews", *run, "linear", thucnews(*run[:2]))


def simcse():
    for language, encoder in {
        "en": "distilbert/distilbert-base-uncased",
        "zh": MULTILINGUAL,
    }.items():
        sentences, test = (
            saved(f"sts-{language}.txt", sts_sentences(language)),
            sts(language, "test"),
        )
        _, model, progress = trained(
            sentences, "simcse", {"encoder.name": encoder, "data.holdout": 0}
        )
        found = {"case": language, "encoder": encoder, "train_seconds": progress.seconds}
        for key, each in {"spearman": model, "spearman_untrained": model.untrained()}.items():
            cosines = torch.cosine_similarity(*(torch.tensor(each.embed(test[c])) for c in "ab"))
            found[key] = float(spearmanr(cosines, test.score).statistic)
        yield found


def translations():
    """Sentences of the test pairs that are also in the training pairs are left out of the test."""
    frames = [
        pd.DataFrame({"left": [*en.a, *en.b], "right": [*zh.a, *zh.b], "split": split})
        for split in ("train", "test")
        for en, zh in [(sts("en", split), sts("zh", split))]
    ]
    return pd.concat(frames).drop_duplicates("left").drop_duplicates("right")


def captions():
    shards, frames = shards_of("fashion-mnist"), []
    for split in ("train", "test"):
        for table in shards.head(split, 10**6):
            labels = np.array(CLOTHES)[table["label"].to_numpy().astype(int)]
            pixels = [b"P5 28 28 255\n" + each for each in table["pixels"].to_pylist()]
            texts = [f"a photo of a {label}" for label in labels]
            frames.append(pd.DataFrame({"image": pixels, "caption": texts, "split": split}))
    return pd.concat(frames)


def pairs():
    keys, news = ("recall", "mrr"), {"data.left_column": "2", "data.right_column": "3"}
    run = trained(data("ag_news/test.csv"), "pair", news | {"data.holdout": 0.2})
    yield row("AG News title to description", *run, keys)
    run = trained(saved("en-zh.parquet", translations()), "clip", {})
    yield row("STS-B English to Chinese", *run, keys)
    run = trained(saved("captions.parquet", captions()), "clip", {})
    yield row("Fashion-MNIST to captions", *run, "recall_at_1_left")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["topics", "simcse", "pairs", "cpc"]:
        record(f"quality_of_{part}", globals()[part]())
