"""Adam, for the few numbers that set a kernel or a metric."""

import numpy as np

from distspace.support.arrays import Array


class Adam:
    """Its steps shrink over the last half of so many `steps`. They are few, so it forgets soon."""

    def __init__(self, steps: int) -> None:
        self.steps, self.taken, self.mean, self.square = steps, 0, np.zeros(()), np.zeros(())

    def step(self, gradient: Array) -> Array:
        """What to subtract, at a rate of one. A number that hardly matters moves slowly."""
        self.taken += 1
        self.mean, self.square = (
            0.6 * self.mean + 0.4 * gradient,
            0.9 * self.square + 0.1 * gradient**2,
        )
        size = np.sqrt((self.square + 0.1 * np.median(self.square)) / (1 - 0.9**self.taken)) + 1e-9
        rate = min(1, 2.2 - 2 * self.taken / self.steps)
        return np.asarray(rate * self.mean / (1 - 0.6**self.taken) / size)
