"""What a person sees while they wait. All of it goes to stderr."""

import contextlib
import datetime
import time
from collections.abc import Callable, Iterator, Mapping

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from contraray.errors import without_credentials

_SECONDS_BETWEEN_LINES = 10

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(text: str) -> None:
    console.print(without_credentials(text))


@contextlib.contextmanager
def training_progress(
    steps: int, batch_size: int
) -> Iterator[Callable[[Mapping[str, float]], None]]:
    """A bar on a terminal, and a plain line now and then elsewhere."""
    columns = (
        TextColumn("Training"),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.description}"),
    )
    bar = Progress(*columns, console=console, refresh_per_second=2, redirect_stdout=False)
    task = bar.add_task("starting", total=steps)
    speed, printed = 0.0, -float("inf")

    def show(metrics: Mapping[str, float]) -> None:
        nonlocal speed, printed
        step, latest = int(metrics["step"]), metrics["samples_per_second"]
        speed = max(latest if step <= 20 else 0.0, 0.7 * speed + 0.3 * latest)
        left = datetime.timedelta(seconds=round((steps - step) * batch_size / speed))
        text = f"loss {metrics['loss']:.3f}" if "loss" in metrics else "no negatives yet"
        if step > 1:  # The first step's time is mostly warm-up.
            text += f", {speed:,.0f} samples/s, {left} left"
        bar.update(task, completed=step, description=text)
        if not console.is_terminal and (
            time.monotonic() - printed > _SECONDS_BETWEEN_LINES or step == steps
        ):
            say(f"Step {step}/{steps}: {text}")
            printed = time.monotonic()

    with bar if console.is_terminal else contextlib.nullcontext():
        yield show
