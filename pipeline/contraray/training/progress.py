"""How far a run has come. It is saved in every checkpoint."""

import statistics

from pydantic import BaseModel

from contraray.config.settings import Train

Metrics = dict[str, float]
"""The figures of one logged step, with its number under `step`."""


class Progress(BaseModel, ser_json_inf_nan="constants"):
    step: int = 0
    """Steps taken."""
    seconds: float = 0
    """From the first step to the last, waiting for data included."""
    loss: float | None = None
    history: list[Metrics] = []
    stopped_early: bool = False
    best: float | None = None
    stale_checks: int = 0
    checked_at: int = 0

    def is_finished(self, steps: int) -> bool:
        return self.step >= steps or self.stopped_early

    def check_plateau(self, settings: Train) -> None:
        """Compare the mean loss since the last check with the best so far."""
        assert settings.check_steps is not None and settings.max_steps is not None
        if settings.patience is None or self.step - self.checked_at < settings.check_steps:
            return
        recent = [
            row for row in self.history[-settings.check_steps :] if row["step"] > self.checked_at
        ]
        losses = [row.get("unweighted_loss", row["loss"]) for row in recent if "loss" in row]
        self.checked_at = self.step
        # While the learning rate warms up, and a queue fills, the loss may rise.
        if not losses or self.step <= settings.warmup * settings.max_steps:
            return
        loss = statistics.fmean(losses)
        if self.best is None or loss < self.best - settings.min_gain * abs(self.best):
            self.best, self.stale_checks = loss, 0
        else:
            self.stale_checks += 1
        self.stopped_early = (
            self.stale_checks >= settings.patience and self.step < settings.max_steps
        )
