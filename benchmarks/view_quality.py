"""Whether the fast views teach as well as lightly's: one loop, equal steps, only the views differ.

The score is leave-one-out kNN accuracy over training images, whose labels training never saw.
"""

import itertools
import statistics

import torch
import torch.nn.functional as F
from torchvision.transforms import v2

import augmentation_speed as views
import harness
import peer
from contraray.config.loading import override
from contraray.environment import keep_freed_memory
from contraray.machine import Machine
from contraray.training.optimizers import learning_rate

STEPS = {32: 200, 96: 50, 224: 25}
SEEDS = 2
SCORED = 10_000


def plain_images(name, size, shards, images):
    """Straight from the source, so that neither side is scored on its own kind of input."""
    mean, deviation = (shards.manifest.preprocessing[key] for key in ("mean", "deviation"))
    steps = [v2.Resize(size), v2.CenterCrop(size), v2.PILToTensor(), v2.ToDtype(torch.float32)]
    dataset = peer.Images(images[:SCORED], v2.Compose([*steps, v2.Normalize(mean, deviation)]))
    labels = (
        [path.split("/")[-2] for path in images]
        if name != "cifar10"
        else [
            label for table in shards.head("train", SCORED) for label in table["label"].to_pylist()
        ]
    )
    classes = sorted(set(labels))
    return torch.stack([dataset[i] for i in range(len(dataset))]), torch.tensor(
        list(map(classes.index, labels))
    )


def score(config, shards, batches, steps, images, labels):
    model = peer.model_like(config, shards.manifest.preprocessing)
    loop = peer.training_steps(model, batches, config, tuned=True)
    for step, optimizer in enumerate(itertools.islice(loop, steps + 1)):
        optimizer.param_groups[0]["lr"] = learning_rate(config.train, step, steps + 1)
    with torch.no_grad():
        unit = F.normalize(torch.cat([model[0].eval()(chunk) for chunk in images.split(100)]))
    similarity, nearest = (unit @ unit.T).fill_diagonal_(-1).topk(20)
    votes = (F.one_hot(labels[nearest]) * (similarity / 0.1).exp()[..., None]).sum(1)
    return 100 * (votes.argmax(1) == labels).double().mean().item()


def rows():
    keep_freed_memory()
    precision = {"train.precision": "bf16" if Machine.local().cpu_bf16 else "fp32"}
    for name, size in views.CASES:
        config, shards = views.setup(name, size)
        images = views.their_images(name, shards)
        scored = plain_images(name, size, shards, images)
        scores = {"contraray": [], "lightly": []}
        for seed in range(SEEDS):
            torch.manual_seed(seed)
            seeded = override(config, {"train.seed": seed} | precision)
            ours, theirs = (
                views.our_views(seeded, shards),
                views.their_views(seeded, shards, images),
            )
            for side, batches in zip(scores, (ours, theirs), strict=True):
                scores[side].append(score(seeded, shards, batches, STEPS[size], *scored))
        row = {"data": name, "size": size, "steps": STEPS[size]}
        for side, each in scores.items():
            row |= {side: statistics.mean(each), f"{side} deviation": statistics.stdev(each)}
        yield row


if __name__ == "__main__":
    harness.record("view_quality", rows())
