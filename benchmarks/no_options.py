"""`contraray pretrain DATA` as a user would run it, on 1 worker and on 2."""

import time

from harness import data, pretrain, record

SOURCES = [
    *(f"tudataset/{name}" for name in ("MUTAG", "PROTEINS", "IMDB-BINARY", "NCI1")),
    *(f"planetoid/{name}" for name in ("Cora", "CiteSeer", "PubMed")),
    *("thucnews_titles/dev.txt", "tnews_fewclue/unlabeled.json", "stsb_en/LICENSE.txt"),
]


def rows():
    for source in SOURCES:
        for workers in (1, 2):
            started = time.perf_counter()
            result = pretrain(data(source), {"cluster.workers": 2} if workers == 2 else {})
            row = {"data": source, "workers": workers, "seconds": time.perf_counter() - started}
            speed = result["samples"] / result["train_seconds"]
            yield row | {"samples_per_second": speed, "health": result["health"]}


if __name__ == "__main__":
    record("no_options", rows())
