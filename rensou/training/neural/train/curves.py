"""Learning curves, written to curves.csv and to TensorBoard."""

import csv
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rensou.storage.io.atomic import atomic_write


class CurvePoint(NamedTuple):
    """One row of curves.csv, whose columns are these field names."""

    update: int
    epoch: float
    train_loss: float | None  # mean since the previous point; None at update 0
    learning_rate: float
    dev_loss: float | None


class CurveWriter:
    def __init__(self, directory: Path, history: Sequence[CurvePoint]) -> None:
        """Rewrite both outputs from `history`, which discards any points logged after the last checkpoint."""
        from torch.utils.tensorboard import SummaryWriter

        self._csv_path = directory / "curves.csv"
        shutil.rmtree(directory / "tensorboard", ignore_errors=True)
        self._summary_writer = SummaryWriter(str(directory / "tensorboard"), flush_secs=10)
        with atomic_write(self._csv_path) as temp_path:
            temp_path.write_text(",".join(CurvePoint._fields) + "\n")
        self.append_points(history)

    def append_points(self, points: Sequence[CurvePoint]) -> None:
        with self._csv_path.open("a", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(points)
        for point in points:
            scalars = {"loss/train": point.train_loss, "loss/dev": point.dev_loss, "learning_rate": point.learning_rate}
            for tag, value in scalars.items():
                if value is not None:
                    self._summary_writer.add_scalar(tag, value, point.update)

    def close(self) -> None:
        self._summary_writer.close()
