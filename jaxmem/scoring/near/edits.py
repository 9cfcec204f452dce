"""Edit distance to targets, extended one token at a time for many branches at once."""

import numpy as np

_FAR = 1000  # more edits than any ε


class EditBand:
    """A branch at depth t holds the entries D[t][j] of the edit table for j near t.

    Ending within ε needs D[t][j] + |j - t| <= ε, and D[t][j] >= |j - t|, so only |j - t| <= ε / 2
    can matter. Hamming distance is the same recurrence on the diagonal alone.

    Bands have shape (band, branches), since NumPy is slow along a short last axis.
    """

    def __init__(self, trees: int, longest: int, epsilon: int, distance: str):
        self._reach = self.reach(epsilon, distance)
        self._shifts = np.arange(-self._reach, self._reach + 1, dtype=np.int16)[:, None]
        self._padded = np.zeros((trees, longest + 2 * self._reach), np.int32)
        self.lengths = np.zeros(trees, int)

    @staticmethod
    def reach(epsilon: int, distance: str) -> int:
        return epsilon // 2 if distance == "levenshtein" else 0

    def set_target(self, tree: int, target: np.ndarray) -> None:
        self._padded[tree], self.lengths[tree] = -1, len(target)
        self._padded[tree, self._reach : self._reach + len(target)] = target

    def start(self, trees: np.ndarray) -> np.ndarray:
        """The bands of empty branches."""
        return self._clipped(self._shifts, trees, 0)

    def expected(self, trees: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """The target's token after each branch."""
        return self._padded[trees, depths + self._reach]

    def matching(self, trees: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """The tokens that each branch could match, or -1. All others have the same effect."""
        return self._padded[trees, depths + self._reach + self._shifts]

    def extend(
        self, bands: np.ndarray, tokens: np.ndarray, trees: np.ndarray, depths: np.ndarray
    ) -> np.ndarray:
        """The bands after each of `tokens`, of shape (choices, branches), is appended.

        They have shape (choices, band, branches).
        """
        new = bands + (tokens[:, None] != self.matching(trees, depths))
        new[:, :-1] = np.minimum(new[:, :-1], bands[1:] + 1)
        for place in range(1, len(bands)):
            new[:, place] = np.minimum(new[:, place], new[:, place - 1] + 1)
        return self._clipped(new, trees, depths + 1)

    def least_distance(self, bands: np.ndarray) -> np.ndarray:
        """The least distance at which each branch can end. At full length, its distance."""
        return (bands + np.abs(self._shifts)).min(-2)

    def _clipped(
        self, bands: np.ndarray, trees: np.ndarray, depths: np.ndarray | int
    ) -> np.ndarray:
        column = depths + self._shifts.astype(int)
        return np.where((column >= 0) & (column <= self.lengths[trees]), bands, np.int16(_FAR))
