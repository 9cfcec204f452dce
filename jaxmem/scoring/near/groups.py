"""Operations on many groups of one array at once, such as the branches of each tree."""

import numpy as np


def ranks(groups: np.ndarray) -> np.ndarray:
    """Each entry's place within its group. The members of a group are neighbours.

    >>> ranks(np.array([4, 4, 4, 7, 9, 9])).tolist()
    [0, 1, 2, 0, 0, 1]
    """
    places = np.arange(len(groups))
    places[1:] -= np.maximum.accumulate(places[1:] * (groups[1:] != groups[:-1]))
    return places


def log_sums(groups: np.ndarray, log_values: np.ndarray, count: int) -> np.ndarray:
    """The log of each of `count` groups' sum. `np.logaddexp.at` takes several times as long."""
    peaks = np.full(count, np.finfo(float).min)
    np.maximum.at(peaks, groups, log_values)
    with np.errstate(divide="ignore"):
        return peaks + np.log(np.bincount(groups, np.exp(log_values - peaks[groups]), count))


def highest(groups: np.ndarray, values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the `count` highest finite values in each group of rows, of which the first wins
    a tie; and for each row, the highest value that its group left out.
    """
    rank, columns = ranks(groups), values.shape[1]
    group = np.cumsum(rank == 0) - 1
    depth = max(rank.max(initial=0), count // columns) + 1
    table = np.full((group.max(initial=-1) + 1, depth, columns), -np.inf)
    table[group, rank] = values
    flat = table.reshape(-1, depth * columns)
    top = np.sort(flat)[:, -count - 1 :]
    left_out, least = top[:, 0], top[:, 1]
    chosen = flat > left_out[:, None]
    for tied in np.flatnonzero((left_out == least) & (least > -np.inf)):
        chosen[tied, np.flatnonzero(flat[tied] == least[tied])[: count - chosen[tied].sum()]] = True
    return chosen.reshape(table.shape)[group, rank], left_out[group]
