"""Chooses the arithmetic of a run."""

from importlib import metadata

from jaxmem.core.options import RunOptions
from jaxmem.models.forward import Forward
from jaxmem.models.model import Model
from jaxmem.runs.journal import Journal
from jaxmem.runs.plan import check_hosts_agree
from jaxmem.scoring.verbatim import vet_precision
from jaxmem.study.stage import STEP_ERRORS, smaller
from jaxmem.text.store import TokenStore


def forward_for(model: Model, store: TokenStore, options: RunOptions) -> Forward:
    forward = model.forward(options.precision)
    # With any of these unequal, hosts would wait for each other in steps of different shapes.
    shapes = {"batch_size": options.batch_size, "the mesh": forward.mesh.devices.shape}
    check_hosts_agree(shapes | {"the version of jaxmem": metadata.version("jaxmem")})
    while options.precision == "auto":
        try:
            return vet_precision(forward, store, options.batch_size)
        except STEP_ERRORS as error:
            forward = smaller(forward, error, "trial", Journal())
    return forward
