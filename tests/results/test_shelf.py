"""A library's tables wait on disk."""

import gc
import pickle
from unittest import mock

import numpy as np
import pyarrow as pa

import jaxmem
from benchmarks.made_up import census as made_up
from jaxmem import Census


def library(count):
    rng = np.random.default_rng(0)
    return made_up(rng.uniform(-40, 0, (count, 300)), rng.uniform(-60, -25, (2, 300)))


@mock.patch.object(Census, "page")
def test_a_stored_library_has_the_figures_of_one_in_memory(_, tmp_path):
    (held := library(12)).save(tmp_path)
    opened = jaxmem.open_run(tmp_path)
    for each in (opened, pickle.loads(pickle.dumps(opened))):
        assert each.table == held.table and each.stored()[1] == held.stored()[1]
    exclude = [{"id": held.groups[0].name, "start": 0, "end": 9000, "reason": "preface"}]
    ours, true = (jaxmem.reanalyse(each, budget=9, exclude=exclude) for each in (opened, held))
    assert ours.table == true.table and repr(ours) == repr(true)


@mock.patch.object(Census, "page")
def test_the_tables_held_do_not_grow_with_the_library(_, tmp_path):
    def held(count):
        library(count).save(tmp_path / str(count))
        gc.collect()
        before = pa.total_allocated_bytes()
        again = jaxmem.reanalyse(tmp_path / str(count), out=tmp_path / f"{count}-again")
        assert f"{count} documents" in repr(again)
        gc.collect()
        return pa.total_allocated_bytes() - before

    assert held(40) < 1.2 * held(10)
