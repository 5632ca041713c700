"""Aggregates workers' progress messages over all attempts of a job."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from rensou.pipelines.status import ProgressMessage


@dataclass
class JobProgress:
    task_count: int
    total_size: int  # the sum of the tasks' sizes
    finished_task_count: int = 0
    finished_size: float = 0.0  # an unfinished task counts in proportion to its completed "frames"
    completed: Counter[str] = field(default_factory=Counter)  # by unit


class ProgressTracker:
    """Keeps the highest count of each part of each task, so that a repeated bundle or job adds nothing."""

    def __init__(self, task_sizes: Mapping[str, int]) -> None:
        self.progress = JobProgress(len(task_sizes), sum(task_sizes.values()))
        self._pending_sizes = dict(task_sizes)
        self._counts: defaultdict[str, dict[tuple[str, str], tuple[int, int]]] = defaultdict(dict)

    def update_counts(self, message: ProgressMessage) -> None:
        if message.task_id not in self._pending_sizes:
            return
        previous_size = self._compute_finished_size(message.task_id)
        counts = self._counts[message.task_id]
        previous_count, _ = counts.get((message.unit, message.part), (0, 0))
        completed = max(previous_count, message.completed)
        counts[message.unit, message.part] = completed, message.total
        self.progress.completed[message.unit] += completed - previous_count
        self.progress.finished_size += self._compute_finished_size(message.task_id) - previous_size

    def finish_task(self, task_id: str) -> None:
        self.progress.finished_size += self._pending_sizes[task_id] - self._compute_finished_size(task_id)
        self.progress.finished_task_count += 1
        del self._pending_sizes[task_id], self._counts[task_id]

    def _compute_finished_size(self, task_id: str) -> float:
        counts = [count for (unit, _), count in self._counts[task_id].items() if unit == "frames"]
        total = sum(total for _, total in counts)
        return self._pending_sizes[task_id] * sum(completed for completed, _ in counts) / total if total else 0.0
