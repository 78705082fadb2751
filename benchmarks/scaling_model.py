"""A model, not a measurement: the milliseconds of a step's parts on 8 to 64 GPUs.

Sizes are counted on real batches and encoders. The hardware is assumed, and none is used.
"""

import torch
from torch.utils.flop_counter import FlopCounterMode

import harness
from contraray.cluster.data import _LONGEST_REST_SECONDS, _PREFETCH_BYTES
from contraray.method import Step, sparse_tables

GPUS = (8, 16, 32, 64)
GPUS_ON_A_NODE, DATA_CORES_FOR_A_GPU = 8, 10
FLOPS = 100e12
JPEGS_A_SECOND = 1000
BYTES_A_SECOND = {"inside": 100e9, "between": 12.5e9}
LATENCY = {"inside": 20e-6, "between": 100e-6}
OWN_COLLECTIVES = 15


def counted(source, recipe, settings):
    """The sizes of one worker's step. The counter does not see the loss's own products."""
    settings |= {"cluster.views_in": "worker", "train.precision": "fp32"}
    job = harness.job_for(harness.data(source), recipe, settings)
    stream, method, norms = job.stream(0, 1), job.method(), []
    batch = next(stream.batches(range(1)))
    for module in method.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.register_forward_hook(lambda *_: norms.append(1))
    with FlopCounterMode(display=False) as counter:
        method(stream.deliver(batch, torch.device("cpu")), Step(0, 0)).sum.backward()
    tables = sparse_tables(method).values()
    trained = sum(each.numel() for each in method.parameters() if each.requires_grad)
    return {
        "records": len(batch.ids),
        "flops": counter.get_total_flops(),
        "input bytes": len(batch.to_bytes()),
        "dense weights": trained - sum(table.numel() for table in tables),
        "table bytes": sum(table.grad.coalesce().values().nbytes for table in tables),
        "norms": len(norms),
        "width": next(iter(method.towers.values())).projection_width,
    }


def parts(sizes, records, gpus, has_jpegs):
    """Seconds, with `records` on each GPU."""
    nodes, scale = gpus // GPUS_ON_A_NODE, records / sizes["records"]
    where = "inside" if nodes == 1 else "between"
    each_peer, read = (gpus - 1) / BYTES_A_SECOND[where], scale * sizes["input bytes"]
    return {
        "compute": (scale * sizes["flops"] + 32 * gpus * records**2 * sizes["width"]) / FLOPS,
        "gradients": each_peer * 2 * 4 * sizes["dense weights"] / gpus,
        "negatives": each_peer * 2 * records * (3 * 4 * sizes["width"] + 24),
        "table rows": each_peer * scale * sizes["table bytes"],
        "latency": (OWN_COLLECTIVES + 2 * sizes["norms"]) * LATENCY[where],
        "decoding": has_jpegs * records / (DATA_CORES_FOR_A_GPU * JPEGS_A_SECOND),
        "input network": GPUS_ON_A_NODE * read * (1 - 1 / nodes) / BYTES_A_SECOND["between"],
        "input stream": read / (_PREFETCH_BYTES / _LONGEST_REST_SECONDS),
    }


def rows():
    photos = {"image.size": 224, "encoder.name": "resnet50", "train.batch_size": 8}
    for case, records, sizes in (
        ("photos", 128, counted("flower_photos", "simclr", photos)),
        ("text", 512, counted("thucnews_titles/dev.txt", "text", {"train.batch_size": 512})),
    ):
        yield {"case": case, **sizes}
        for gpus in GPUS:
            seconds = parts(sizes, records, gpus, has_jpegs=case == "photos")
            yield {"case": case, "gpus": gpus} | {k: 1000 * v for k, v in seconds.items()}


if __name__ == "__main__":
    harness.record("scaling_model", rows())
