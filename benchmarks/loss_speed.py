"""InfoNCE, forward and backward, at 128 dimensions in float32."""

import resource
import sys

import torch
from torch import nn

import contraray
import harness
from contraray.batch import Batch
from contraray.config.loading import load_config
from contraray.contrast.contrastive import Contrastive
from contraray.contrast.rows import Rows, Space
from contraray.environment import keep_freed_memory
from contraray.method import Step

WIDTH, ANCHORS, QUEUED = 128, 256, 65_536
SELECTIONS = {
    "unweighted": {},
    "curriculum": {"selection.kind": "curriculum"},
    "cluster centres": {"selection.kind": "debias"},
    "cluster gumbel": {"selection.kind": "debias", "selection.debias.head": "gumbel"},
}


def milliseconds(work, seconds=1.0):
    return 1000 * harness.seconds(work, seconds)


def views(pairs):
    return [torch.randn(pairs, WIDTH, requires_grad=True) for _ in range(2)]


def against_lightly(pairs):
    from lightly.loss import NTXentLoss

    (a, b), criterion = views(pairs), NTXentLoss(0.1)
    ours = milliseconds(lambda: contraray.info_nce(a, b, 0.1).backward())
    theirs = milliseconds(lambda: criterion(a, b).backward())
    return {"pairs": pairs, "contraray ms": ours, "lightly ms": theirs, "ratio": theirs / ours}


def extra_mebibytes(pairs):
    """The rise of the process's peak memory, gradients included."""
    contraray.info_nce(*views(1024), 0.1).backward()
    a, b = views(pairs)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    contraray.info_nce(a, b, 0.1).backward()
    rise = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return rise / (2**20 if sys.platform == "darwin" else 2**10)


def with_selection(settings):
    """A whole step's loss over a full queue, finding the weights included."""
    config = load_config(
        "moco", {"negatives.size": QUEUED, "objective.temperature": 0.1} | settings
    )

    def pairing(towers, batch, sides):
        return [Rows.of(batch.views[side]["z"], batch) for side in sides]

    method = Contrastive(config, nn.ModuleDict(), pairing, Space(10**6, WIDTH), 0)
    for ids in torch.arange(QUEUED + ANCHORS).split(ANCHORS):
        batch = Batch(ids, ids[:, None], ids, ids, tuple({"z": z} for z in views(ANCHORS)))
        if ids[0] == 0:
            method(batch, Step(0, 0.5))
            method.after_step(Step(0, 0.5))
        elif ids[0] < QUEUED:
            method.negatives.ring.push(pairing(None, batch, [1])[0])
    return milliseconds(lambda: method(batch, Step(1, 0.5)).sum.backward(), 2)


def rows():
    for pairs in (20_000, 50_000, 100_000):  # First, since a child inherits its parent's peak.
        yield {"pairs": pairs, "extra MiB": harness.run(__file__, pairs)}
    keep_freed_memory()
    yield from map(against_lightly, (64, 256, 1024, 8192))
    times = {name: with_selection(settings) for name, settings in SELECTIONS.items()}
    for name, each in times.items():
        yield {"selection": name, "ms": each, "ratio": each / times["unweighted"]}


if __name__ == "__main__":
    if sys.argv[1:]:
        print(extra_mebibytes(int(sys.argv[1])))
    else:
        harness.record("loss_speed", rows())
