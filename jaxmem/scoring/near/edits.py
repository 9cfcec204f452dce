"""Edit distance to a target, extended one token at a time for many branches at once."""

import numpy as np

_FAR = 1000  # more edits than any ε


class EditBand:
    """A branch at depth t holds the entries D[t][j] of the edit table for j near t.

    Ending within ε needs D[t][j] + |j - t| <= ε, and D[t][j] >= |j - t|, so only |j - t| <= ε / 2
    can matter. Hamming distance is the same recurrence on the diagonal alone.
    """

    def __init__(self, target: np.ndarray, epsilon: int, distance: str):
        self.length, self._reach = len(target), self.reach(epsilon, distance)
        self._shifts = np.arange(-self._reach, self._reach + 1, dtype=np.int16)
        self._padded = np.pad(target, self._reach, constant_values=-1)

    @staticmethod
    def reach(epsilon: int, distance: str) -> int:
        return epsilon // 2 if distance == "levenshtein" else 0

    @property
    def start(self) -> np.ndarray:
        """The band of the empty branch."""
        return self._clipped(self._shifts, depth=0)

    def matching(self, depth: int) -> np.ndarray:
        """The tokens that a branch at this depth could match. All others have the same effect."""
        return self._padded[depth : depth + len(self._shifts)]

    def extend(self, bands: np.ndarray, tokens: np.ndarray, depth: int) -> np.ndarray:
        """The bands after `tokens` are appended to branches of this depth."""
        new = bands + (tokens[..., None] != self.matching(depth))
        new[..., :-1] = np.minimum(new[..., :-1], bands[..., 1:] + 1)
        new = np.minimum.accumulate(new - self._shifts, axis=-1) + self._shifts
        return self._clipped(new, depth + 1)

    def least_distance(self, bands: np.ndarray) -> np.ndarray:
        """The least distance at which each branch can end. At full length, its distance."""
        return (bands + np.abs(self._shifts)).min(-1)

    def _clipped(self, bands: np.ndarray, depth: int) -> np.ndarray:
        column = depth + self._shifts.astype(int)
        return np.where((column >= 0) & (column <= self.length), bands, np.int16(_FAR))
