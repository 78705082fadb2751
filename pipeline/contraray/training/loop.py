"""The one training loop. It sees a method and an iterator of batches, and nothing else."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from contraray import distributed
from contraray.batch import Batch, upload
from contraray.config.settings import Train
from contraray.errors import DivergedError
from contraray.method import Loss, Method, Step, sparse_tables
from contraray.randomness import seed_for
from contraray.training.checkpoints import Checkpoints
from contraray.training.optimizers import Optimizer, learning_rate
from contraray.training.progress import Metrics, Progress
from contraray.training.sparse_rows import average_over_ranks

READ_AT_EVERY_STEP = ("cpu",)
"""Reading a figure from any other device would make the host wait for it, and then it for the
host. There the loop logs, checks, saves and stops only at logging steps."""


class Observer(Protocol):
    """Whoever watches rank 0."""

    def log(self, metrics: Metrics) -> None: ...

    def note(self, text: str) -> None:
        """Something that the user should know, such as that workers were lost."""

    def wants_to_stop(self) -> bool: ...


class Unwatched:
    def log(self, metrics: Metrics) -> None:
        pass

    def note(self, text: str) -> None:
        pass

    def wants_to_stop(self) -> bool:
        return False


def train(
    method: Method,
    batches: Callable[[range], Iterable[Batch]],
    settings: Train,
    checkpoints: Checkpoints,
    observer: Observer,
    pause_at: int | None = None,
) -> Progress:
    """Go on from the latest checkpoint to the end, a plateau, `pause_at` or a request to stop."""
    assert settings.max_steps is not None
    steps, is_first = settings.max_steps, distributed.rank() == 0
    optimizer = Optimizer(method.parameter_groups(), settings)
    progress = Progress()
    if checkpoint := checkpoints.latest():
        checkpoint.restore(method, optimizer)
        progress, checkpoint = checkpoint.progress, None
    last = progress.step if progress.stopped_early else min(steps, pause_at or steps)
    model = synchronised(method.train())
    clock = _Clock(progress.seconds)
    unread: list[Tensor] = []

    for batch in clock.timing(batches(range(progress.step, last))):
        index = progress.step
        measure = index == 0 or (index + 1) % settings.log_steps == 0 or index + 1 == steps
        step = Step(index, index / steps, measure)
        rate = learning_rate(settings, index, steps)

        optimizer.zero_grad()
        totals, metrics = backward(model, batch, step, settings)
        for parameter in method.frozen(step):
            parameter.grad = None
        size = nn.utils.clip_grad_norm_(optimizer.dense, settings.clip or math.inf)
        unread.append(torch.cat([totals, upload(size, totals.device, totals.dtype)[None]]))
        if is_read := measure or index + 1 == last or totals.device.type in READ_AT_EVERY_STEP:
            loss, norm = _read(unread, index + 1, checkpoints)
        optimizer.step(rate)
        method.after_step(step)
        progress.step = index + 1
        if not is_read:
            continue

        progress.loss, progress.seconds = loss, clock.seconds
        if measure:
            metrics |= {"step": progress.step, "lr": rate, "gradient_norm": norm}
            metrics |= clock.lap(settings.batch_size) | ({} if loss is None else {"loss": loss})
            progress.history.append(metrics)
            progress.check_plateau(settings)
            if is_first:
                observer.log(metrics)

        # Clocks and signals differ between ranks, so all follow rank 0's.
        stop = progress.is_finished(last) or _agreed(is_first and observer.wants_to_stop(), batch)
        if is_first and (stop or clock.is_due(settings.checkpoint_seconds)):
            checkpoints.save(progress, method, optimizer)
        if stop:
            break
    return progress


def synchronised(method: Method) -> nn.Module:
    """DDP averages the dense gradients. Buffers, such as a queue, are left alone."""
    tables = list(sparse_tables(method))
    trained = sum(parameter.requires_grad for parameter in method.parameters())
    if distributed.world_size() == 1 or trained == len(tables):
        return method
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(method, tables)
    return DistributedDataParallel(method, broadcast_buffers=False, find_unused_parameters=True)


def backward(model: nn.Module, batch: Batch, step: Step, settings: Train) -> tuple[Tensor, Metrics]:
    """Leave the gradient of the global mean loss on every rank. Returns its sum and count."""
    device = batch.ids.device
    _seed_dropout(seed_for(settings.seed, "dropout", step.index, distributed.rank()), device)
    with torch.autocast(device.type, torch.bfloat16, enabled=settings.precision == "bf16"):
        loss: Loss = model(batch, step)
    totals = distributed.total(torch.stack([loss.sum.double(), loss.count.double()]))
    (loss.sum * (distributed.world_size() / totals[1].clamp(min=1))).backward()
    if distributed.world_size() > 1:
        average_over_ranks(sparse_tables(model).values())
    return totals, loss.metrics


def _read(unread: list[Tensor], step: int, checkpoints: Checkpoints) -> tuple[float | None, float]:
    """Check the steps up to `step`. Returns its loss, if it had terms, and its gradient's norm."""
    rows = torch.stack(unread).tolist()
    unread.clear()
    for number, (total, count, norm) in enumerate(rows, step + 1 - len(rows)):
        loss = total / count if count else None
        if not math.isfinite(norm + (loss or 0)):
            raise DivergedError(_divergence(number, loss, checkpoints))
    return loss, norm


def _seed_dropout(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def _agreed(flag: bool, batch: Batch) -> bool:
    return bool(distributed.total(batch.ids.new_tensor([flag])))


def _divergence(step: int, loss: float | None, checkpoints: Checkpoints) -> str:
    what = "gradient" if math.isfinite(loss or 0) else "loss"
    saved = checkpoints.steps()
    kept = (
        f"The last good checkpoint is {checkpoints.file(saved[-1])}."
        if saved
        else "No checkpoint had been taken."
    )
    return (
        f"Training diverged: the {what} is not finite at step {step}. {kept} Try a lower train.lr."
    )


class _Clock:
    """Time since the first batch came, and how much of it went on waiting for the others."""

    def __init__(self, earlier_seconds: float) -> None:
        self._earlier = earlier_seconds
        self._started = self._lapped = self._saved = self._waited = 0.0
        self._steps = 0

    @property
    def seconds(self) -> float:
        return self._earlier + time.perf_counter() - self._started

    def timing(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        asked = None
        for batch in batches:
            if asked is None:
                self._started = self._lapped = self._saved = time.perf_counter()
            else:
                self._waited += time.perf_counter() - asked
            self._steps += 1
            yield batch
            asked = time.perf_counter()

    def lap(self, batch_size: int) -> Metrics:
        elapsed = time.perf_counter() - self._lapped
        metrics = {
            "samples_per_second": self._steps * batch_size / elapsed,
            "data_wait_share": self._waited / elapsed,
        }
        self._lapped, self._waited, self._steps = self._lapped + elapsed, 0.0, 0
        return metrics

    def is_due(self, interval: float) -> bool:
        if due := time.perf_counter() - self._saved >= interval:
            self._saved = time.perf_counter()
        return due
