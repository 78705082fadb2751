"""Exact cosine search over a million vectors of 128 numbers, against FAISS's flat index."""

import faiss
import numpy as np
import pyarrow as pa

import contraray
from contraray.data.embeddings import Origin, Stored, embedding_table, write_tables
from contraray.environment import home, keep_freed_memory
from contraray.storage import Location
from contraray.workflows.search import nearest_records
from harness import record, seconds

COUNT, WIDTH, K = 1_000_000, 128, 10


def rows():
    random = np.random.default_rng(0)
    vectors = random.standard_normal((COUNT, WIDTH), np.float32)
    ours, flat = contraray.index(vectors), faiss.IndexFlatIP(WIDTH)
    flat.add(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    for count in (1, 32, 1000):
        queries = random.standard_normal((count, WIDTH), np.float32)
        queries /= np.linalg.norm(queries, axis=1, keepdims=True)
        found, expected = (index.search(queries, K) for index in (ours, flat))
        np.testing.assert_allclose(found[0], expected[0], atol=1e-5)
        own, theirs = (
            seconds(lambda i=i, q=queries: i.search(q, K), times=2) for i in (ours, flat)
        )
        same = float(np.mean(found[1] == expected[1]))
        yield {"queries": count, "ms": 1000 * own, "faiss_ms": 1000 * theirs, "same_rows": same}

    ids = pa.table({"id": np.arange(COUNT).astype(str), "label": pa.nulls(COUNT, pa.string())})
    table, file = embedding_table(ids, vectors, Origin("")), Location.of(home() / "vectors.parquet")
    write_tables(file, table.schema, [table])
    took = seconds(lambda: nearest_records(queries[:1], Stored.at(file).tables(), K), times=1)
    yield {"queries": 1, "from_parquet_ms": 1000 * took}


if __name__ == "__main__":
    keep_freed_memory()
    record("nearest_speed", rows())
