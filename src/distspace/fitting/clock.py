"""The clock of one fit."""

import math
import time
from numbers import Real


class Clock:
    """It runs on the wall's time, so a copy in another process has the same deadline."""

    def __init__(self, limit: float | None = None, name: str = "max_seconds") -> None:
        if limit is not None and not (isinstance(limit, Real) and float(limit) >= 0):
            raise ValueError(f"{name} must be a non-negative number of seconds, not {limit!r}")
        self.limit, self._started = math.inf if limit is None else limit, time.time()

    def seconds(self) -> float:
        return time.time() - self._started

    def seconds_left(self) -> float:
        return max(0.0, self.limit - self.seconds())

    def stop(self) -> None:
        """End the work of every thread that reads this clock, as after Ctrl-C."""
        self.limit = 0.0
