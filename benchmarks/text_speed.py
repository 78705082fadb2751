"""SimCSE and the bag encoder against sentence-transformers, at equal precision and batch size.

The peer is its own modules and loss in a bare loop with fused AdamW, which is faster than its
trainer. Its static embedding has as many rows as the bag, and gets words that were cut beforehand.
"""

import collections
import json
import random
import statistics
import sys
import time

import torch

from contraray.modalities.text.tokenisers import tokeniser_for
from contraray.training.loop import Unwatched
from corpora import chinese_titles, saved, sts_sentences
from harness import job_for, record, run

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
CASES = {  # The recipe, its settings, and the steps to skip and to time.
    "simcse bf16": ("simcse", {"encoder.name": MINILM, "train.precision": "bf16"}, 10, 30),
    "simcse fp32": ("simcse", {"encoder.name": MINILM, "train.precision": "fp32"}, 10, 20),
    "bag bf16": ("text", {"train.precision": "bf16"}, 10, 40),
}


def job_of(name):
    recipe, settings, warmup, steps = CASES[name]
    texts = sts_sentences("en") if recipe == "simcse" else chinese_titles()
    settings = settings | {"train.max_steps": warmup + steps, "data.holdout": 0}
    return job_for(saved(f"{recipe}.txt", texts), recipe, settings), texts


def ours(name):
    job, _ = job_of(name)
    job.run(Unwatched())
    rows = job.checkpoints.latest().progress.history
    return statistics.harmonic_mean(
        r["samples_per_second"] for r in rows if r["step"] > CASES[name][2]
    )


def static_model(job, texts):
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding
    from tokenizers import Tokenizer, models, pre_tokenizers

    rows, width = job.method().towers["text"].encoder.table.weight.shape
    cut = list(map(tokeniser_for({"dictionary": []}).words, texts))
    common = collections.Counter(word for words in cut for word in words).most_common(rows - 1)
    vocabulary = {"[UNK]": 0} | {word: n + 1 for n, (word, _) in enumerate(common)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    halves = [(" ".join(words[::2]), " ".join(words[1::2] or words)) for words in cut]
    return StaticEmbedding(tokenizer, embedding_dim=width), halves


def peer(name):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    (recipe, settings, warmup, steps), (job, texts) = CASES[name], job_of(name)
    if recipe == "simcse":
        model, pairs = SentenceTransformer(MINILM, device="cpu"), [(text, text) for text in texts]
    else:
        module, pairs = static_model(job, texts)
        model = SentenceTransformer(modules=[module], device="cpu")
    loss, size = MultipleNegativesRankingLoss(model.train()), job.config.train.batch_size
    optimizer, draws = torch.optim.AdamW(model.parameters(), 3e-5, fused=True), random.Random(0)
    for step in range(warmup + steps):
        if step == warmup:
            started = time.perf_counter()
        sides = [
            model.preprocess(list(side)) for side in zip(*draws.sample(pairs, size), strict=True)
        ]
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=settings["train.precision"] == "bf16"):
            value = loss(sides, None)
        value.backward()
        optimizer.step()
    return steps * size / (time.perf_counter() - started)


def rows():
    for name in CASES:
        found = {side: run(__file__, side, name) for side in ("peer", "ours")}
        yield {"case": name, **found, "ratio": found["ours"] / found["peer"]}


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps({"ours": ours, "peer": peer}[sys.argv[1]](sys.argv[2])))
    else:
        record("text_speed", rows())
