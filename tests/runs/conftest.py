"""A `score` command and the scores that it must give, however often it is stopped."""

import numpy as np
import pytest

from tests import oracle
from tests.support.resuming import SPLIT


@pytest.fixture(scope="module")
def rows(twin):
    return oracle.likely_rows(twin, np.random.default_rng(0), 300, *SPLIT.values())


@pytest.fixture(scope="module")
def expected(twin, rows):
    return np.array([oracle.log_prob(twin, row, SPLIT["prefix"], "top_k=40") for row in rows])


@pytest.fixture
def command(folder, rows, tmp_path):
    np.save(tmp_path / "rows.npy", rows)
    paths = [f"--model={folder}", f"--data={tmp_path}/rows.npy", f"--out={tmp_path}/run"]
    return ["score", *paths, *(f"--{name}={value}" for name, value in SPLIT.items())]
