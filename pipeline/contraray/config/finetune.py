"""Settings of `finetune`. It also reads `train`, `data` and the views of the data's kind."""

from typing import Literal

from pydantic import Field

from contraray.config.section import Section

Task = Literal["classes", "tags", "quantity"]


class Finetune(Section):
    lr_share: float = Field(default=0.1, gt=0)
    """Fine-tuning's share of `train.lr`, all of which scratch gets. For nodes it is 0.02."""
    steps: int = Field(default=150, ge=1)
    """Fewest steps, unless `train` sets a length; at least 10 epochs. For images it is 600."""
    scratch_steps: int = Field(default=1, ge=1)
    """The same from scratch, which always gets twice fine-tuning's. For images it is 2,400."""
    smoothing: float = Field(default=0.0, ge=0, lt=1)
    """Label smoothing of classes. For images and small graphs it is 0.1."""
    task: Task | None = None
    """What a label is: one class, tags such as `a|b`, or a number. Unset: found from the labels."""
    outputs: tuple[str, ...] = ()
    """The class or tag that each output of a fine-tuned model stands for. `finetune` sets it."""
