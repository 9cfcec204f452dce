"""Chooses the arithmetic of a run."""

from importlib import metadata

from jaxmem.core.options import RunOptions
from jaxmem.metrics import metrics_for
from jaxmem.models.forward import Forward
from jaxmem.models.model import Model
from jaxmem.runs.journal import Journal
from jaxmem.runs.plan import check_hosts_agree
from jaxmem.scoring.one_pass import vet_precision
from jaxmem.scoring.plan import Request
from jaxmem.study.stage import STEP_ERRORS, smaller
from jaxmem.text.prompts import Prompts


def forward_for(model: Model, prompts: Prompts, options: RunOptions) -> Forward:
    forward = model.forward(options.precision)
    # With any of these unequal, hosts would wait for each other in steps of different shapes.
    shapes = {"batch_size": options.batch_size, "the mesh": forward.mesh.devices.shape}
    check_hosts_agree(shapes | {"the version of jaxmem": metadata.version("jaxmem")})
    forward, metrics = forward.prepared(), metrics_for(options)
    request = Request(
        prompts.store, metrics.decodings, options.per_token, metrics.early_exit, options.batch_size
    )
    while options.precision == "auto":
        try:
            return vet_precision(forward, request, prompts.shortest)
        except STEP_ERRORS as error:
            forward = smaller(forward, error, "trial", Journal())
    return forward
