"""Schedules in agent steps, which do not depend on the length of the run."""


def linear(step: int, start: int, duration: int, first: float, last: float) -> float:
    """Return `first` until step `start`, `last` from `duration` steps later, and a straight line between."""
    if step >= start + duration:
        return last
    return first if step <= start else first + (last - first) * (step - start) / duration


def multiples_between(before: int, after: int, period: int) -> int:
    """Return how many multiples of `period` lie in (before, after]. With several envs, steps come in jumps."""
    return max(after // period - before // period, 0)
