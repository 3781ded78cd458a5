"""The optional copy of each update's metrics for TensorBoard."""

import contextlib
from collections.abc import Callable, Iterator

from pong_pg.runs.folder import RunFolder
from pong_pg.runs.trainer import Row, Trainer


@contextlib.contextmanager
def tensorboard_log(trainer: Trainer, folder: RunFolder) -> Iterator[Callable[[Row], None]]:
    if not trainer.config.tensorboard:
        yield lambda row: None
        return
    from torch.utils.tensorboard import SummaryWriter

    # `purge_step` hides what a killed run logged after its last checkpoint.
    writer = SummaryWriter(str(folder / "tensorboard"), purge_step=trainer.budget.steps + 1)

    def log(row: Row) -> None:
        for name, value in row.items():
            if value is not None:
                writer.add_scalar(name, value, row["steps"])

    with contextlib.closing(writer):
        yield log
