"""What a run that was stopped and resumed must hold."""

import numpy as np
import pyarrow.parquet as pq

import jaxmem
from jaxmem.core.storage import locate

SPLIT = {"prefix": 6, "suffix": 10}


def recorded(out):
    parts = sorted(out.glob("progress/*.parquet"))
    return [index for part in parts for index in pq.read_table(part)["index"].to_pylist()]


def assert_whole(out, expected):
    scores = jaxmem.open_run(out)
    assert scores.rows()["row"].to_pylist() == list(range(len(expected)))
    np.testing.assert_allclose(scores.log_probs(), expected, atol=1e-3)
    assert (locate(out) / "report.html").exists() and not (locate(out) / "progress").exists()
    return scores
