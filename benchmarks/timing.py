"""Timing rivals side by side, and printing the result."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence


def best_times(
    rivals: Mapping[str, Callable[[], object]],
    repeats: int = 5,
    before: Callable[[], object] | None = None,
) -> dict[str, float]:
    """The best seconds of each callable after a warm-up, in turns so that noise hits all alike."""
    times: dict[str, list[float]] = {label: [] for label in rivals}
    for _ in range(1 + repeats):
        for label, run in rivals.items():
            if before:
                before()
            started = time.perf_counter()
            run()
            times[label].append(time.perf_counter() - started)
    return {label: min(seconds[1:]) for label, seconds in times.items()}


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is known."""
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
