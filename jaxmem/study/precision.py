"""Gets a model ready for a run: its weights, its first programs, and its arithmetic."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from jaxmem.core import hosts
from jaxmem.core.options import RunOptions
from jaxmem.metrics.metric import MetricSet
from jaxmem.models.forward import Forward
from jaxmem.models.model import Model
from jaxmem.models.outline import DecoderOutline
from jaxmem.runs.journal import Journal
from jaxmem.runs.plan import check_hosts_agree
from jaxmem.runs.provenance import version_of
from jaxmem.scoring.one_pass import before_trial, trial_steps, vet_precision
from jaxmem.scoring.plan import VerbatimRequest
from jaxmem.scoring.steps import Steps
from jaxmem.study.stage import STEP_ERRORS, smaller
from jaxmem.text.prompts import Prompts


def verbatim_request(prompts: Prompts, metrics: MetricSet, options: RunOptions) -> VerbatimRequest:
    return VerbatimRequest(
        prompts.store,
        metrics.decodings,
        every_token=options.per_token,
        early_exit=metrics.early_exit,
        batch_size=options.batch_size,
        shortest=prompts.shortest,
    )


def forward_for(model: Model, request: VerbatimRequest, options: RunOptions) -> Forward:
    is_auto = options.precision == "auto"
    # Trees have other programs. Hosts tune theirs together, and so must take them in one order.
    is_ahead = not options.epsilon and hosts.count() == 1
    with ThreadPoolExecutor() as pool:
        if is_ahead and (outline := model.outline(options.precision)):
            # JAX keeps them for their real calls, where any failure will show again.
            _rehearse(replace(outline, compiler=pool), request, is_auto)
        forward = model.forward(options.precision)
    # With any of these unequal, hosts would wait for each other in steps of different shapes.
    shapes = {"batch_size": request.batch_size, "the mesh": forward.mesh.devices.shape}
    check_hosts_agree(shapes | {"the version of jaxmem": version_of("jaxmem")})
    forward = before_trial(forward, request) if is_auto else forward
    if is_auto and forward.precision.is_one_pass:
        return _vetted(forward, request)
    return forward.prepared()


def _rehearse(outline: DecoderOutline, request: VerbatimRequest, is_auto: bool) -> None:
    outline = (before_trial(outline, request) if is_auto else outline).prepared()
    if is_auto and outline.precision.is_one_pass:
        for steps in trial_steps(outline, request):
            steps.rehearse()
    else:
        Steps(outline, request, np.arange(len(request.store))).rehearse()


def _vetted(forward: Forward, request: VerbatimRequest) -> Forward:
    prepared = forward.prepared()
    while True:
        try:
            vetted = vet_precision(prepared, request)
        except STEP_ERRORS as error:
            prepared = smaller(prepared, error, "trial", Journal())
        else:
            # Two passes alone have no use for what was prepared, and need its memory.
            is_used = vetted.precision.is_one_pass or vetted.screen
            return vetted if is_used else replace(forward, precision=vetted.precision)
