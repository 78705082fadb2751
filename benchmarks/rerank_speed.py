"""One round of re-ranking: new feedback, training, scoring every candidate and the top ten.

python benchmarks/rerank_speed.py [CANDIDATES]
"""

import statistics
import sys
import time

import numpy as np

from contraray import Reranker
from harness import record, run

COUNT = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
WIDTH, REPEATS = 384, 5


def seconds(work):
    found = []
    for number in range(REPEATS):
        began = time.perf_counter()
        work(number)
        found.append(time.perf_counter() - began)
    return statistics.median(found)


def measured(scorer, judged):
    random = np.random.default_rng(0)
    tags = [[f"tag{n}" for n in row] for row in random.integers(50, size=(COUNT, 3))]
    table = {"tags": tags, "confidence": random.uniform(size=COUNT)}
    intent, *vectors = random.normal(size=(1 + COUNT, WIDTH))
    reranker = Reranker(table, intent, vectors=vectors, settings={"rerank.scorer": scorer})
    reranker.feedback(range(0, judged, 2), range(1, judged, 2))
    name = f"{scorer}-{judged}"

    def one_round(number):
        assert reranker.feedback(judged + number).rank(10).scorer == scorer

    row = {"candidates": COUNT, "width": WIDTH, "scorer": scorer, "judged": judged}
    row["in_memory"] = seconds(one_round)
    reranker.save(name)
    row["saved"] = seconds(one_round)
    feedback = "-m", "contraray", "rerank", "feedback", name, "--json", "--like"
    return row | {"whole_command": seconds(lambda number: run(*feedback, judged + number))}


CASES = [("baseline", 50), ("weighted", 50), ("contrastive", 50), ("contrastive", COUNT // 10)]
record("rerank_speed", (measured(*case) for case in CASES))
