"""Walks many sequences' trees at once, so that their branches fill the model's steps.

Each replica gets a fixed share of the sequences, and a host keeps the books of its own replicas
only. Once in a turn the hosts tell each other what they have finished, and how many rows they
will run next. So all launch steps of the same shapes, and all see every result.
"""

import functools
from collections import deque
from collections.abc import Iterator

import numpy as np

from jaxmem.core import hosts
from jaxmem.models.forward import Forward
from jaxmem.scoring.near.children import ChildLister
from jaxmem.scoring.near.cohort import Cohort, Walked
from jaxmem.scoring.near.expand import Expander
from jaxmem.scoring.near.request import TreeRequest, plan_trees, shrinking
from jaxmem.scoring.near.seats import Seats
from jaxmem.scoring.near.steps import joint_demand, own_replicas
from jaxmem.scoring.shapes import Capacity, ceil_div
from jaxmem.scoring.verbatim import redoing_overflows


def walk_trees(
    forward: Forward, request: TreeRequest, indices: np.ndarray, batch_size: int | None = None
) -> Iterator[tuple[int, Walked]]:
    """Yields each of `indices` with its result, when all of its trees are finished."""
    run = functools.partial(_run, request, batch_size)
    return redoing_overflows(run, forward, indices, lambda walked: walked.broken)


def _run(
    request: TreeRequest, batch_size: int | None, forward: Forward, indices: np.ndarray
) -> Iterator[tuple[int, Walked]]:
    capacity = Capacity.of(forward)
    plan = plan_trees(forward, capacity, request, indices, batch_size)
    listed = min(request.searches[0][0].listed, forward.vocabulary)
    tiles = capacity.head_positions, capacity.cut_positions
    expander = Expander(
        forward,
        cache=forward.new_cache(plan.cohorts * plan.slots),
        lister=ChildLister(request.distinct, listed, tiles, forward.mesh),
        scored=request.scored,
        heights=plan.heights,
        draw_heights=shrinking(ceil_div(capacity.head_positions, 4)),
    )
    # Longest first, so that neighbours read about as many keys, and replicas get equal shares.
    order = indices[np.argsort(-request.store.lengths[indices], kind="stable")]
    replicas = own_replicas(forward.mesh)
    pending = {each: deque(order[each :: forward.replicas].tolist()) for each in replicas}
    cohorts = deque(
        Cohort(request, expander, Seats(plan, replicas, first_slot=number * plan.slots))
        for number in range(plan.cohorts)
    )
    # While the host works on one cohort, the devices run the other's steps.
    while cohorts:
        cohort = cohorts.popleft()
        report = cohort.advance(), cohort.prepare(pending)
        finished, demands = zip(*hosts.gather(report, "trees"), strict=True)
        joint = [joint_demand(each) for each in zip(*demands, strict=True)]
        if any(map(len, joint)):
            cohort.launch(joint)
            cohorts.append(cohort)
        # Hosts that share a replica report the same sequences.
        yield from {index: walked for each in finished for index, walked in each.items()}.items()
