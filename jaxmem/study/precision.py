"""Gets a model ready for a run: its weights, its first programs, and its arithmetic."""

from concurrent.futures import Executor, ThreadPoolExecutor
from importlib import metadata

from jaxmem.core import hosts
from jaxmem.core.options import RunOptions
from jaxmem.metrics import metrics_for
from jaxmem.models.forward import Forward
from jaxmem.models.model import Model
from jaxmem.models.outline import Outline
from jaxmem.runs.journal import Journal
from jaxmem.runs.plan import check_hosts_agree
from jaxmem.scoring.one_pass import first_steps, vet_precision
from jaxmem.scoring.plan import Request
from jaxmem.study.stage import STEP_ERRORS, smaller
from jaxmem.text.prompts import Prompts


def forward_for(model: Model, prompts: Prompts, options: RunOptions) -> Forward:
    metrics = metrics_for(options)
    request = Request(
        prompts.store, metrics.decodings, options.per_token, metrics.early_exit, options.batch_size
    )
    # Trees have other programs. Hosts tune theirs together, and so must take them in one order.
    is_ahead = not options.epsilon and hosts.count() == 1
    with ThreadPoolExecutor() as pool:
        if is_ahead and (outline := model.outline(options.precision)):
            _compile_ahead(outline.prepared(), request, pool)
        forward = model.forward(options.precision)
    # With any of these unequal, hosts would wait for each other in steps of different shapes.
    shapes = {"batch_size": options.batch_size, "the mesh": forward.mesh.devices.shape}
    check_hosts_agree(shapes | {"the version of jaxmem": metadata.version("jaxmem")})
    forward = forward.prepared()
    while options.precision == "auto":
        try:
            return vet_precision(forward, request, prompts.shortest)
        except STEP_ERRORS as error:
            forward = smaller(forward, error, "trial", Journal())
    return forward


def _compile_ahead(outline: Outline, request: Request, pool: Executor) -> None:
    """JAX keeps the programs for their real calls, where any failure will show again."""
    for steps in first_steps(outline, request):
        steps.rehearse()
    for program in outline.programs.values():
        pool.submit(program.compile)
