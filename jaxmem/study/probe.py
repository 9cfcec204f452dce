"""`jaxmem.Probe`: the study of `score` or `calibrate`, prepared once and scored many times."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import jax

from jaxmem.core.columns import CANDIDATE, CONTROL
from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import VerdictOptions
from jaxmem.models.forward import Forward
from jaxmem.models.model import Model
from jaxmem.models.opening import as_model
from jaxmem.models.params import ParamNames, Unbound
from jaxmem.results.logged import calibration_figures, check_controls_suffice, score_figures
from jaxmem.results.opening import as_run
from jaxmem.runs.journal import Journal
from jaxmem.study.arguments import ModelLike, RowsCall
from jaxmem.study.matching import Matching, check_overlap
from jaxmem.study.pending import Input, NewRows
from jaxmem.study.study import Study, checked_call
from jaxmem.text.lists import Exclusions
from jaxmem.text.source import Data
from jaxmem.text.tokenizer import Tokenizer

# The others store or regroup rows, or take steps whose shapes depend on the weights.
OPTIONS = (
    *("decoding", "prefix", "suffix", "bos", "budget", "confidence", "metric", "reference"),
    *("alpha", "rules", "template", "chat", "target", "offset", "per_document", "sample", "seed"),
    *("format", "text_column", "prefix_column", "suffix_column", "precision", "batch_size"),
)


@dataclass
class _ProbeCall(RowsCall, VerdictOptions):
    subject = "a probe"
    _: KW_ONLY
    has_controls: bool = False

    def check(self) -> None:
        if refused := sorted(self.given - {*OPTIONS, "model", "has_controls"}):
            raise JaxmemError(f"a probe takes no {refused[0]}; use score or calibrate for that")
        super().check()
        if sum(not each.greedy for each in self.decodings) > 1 or len(self.suffix) > 1:
            raise JaxmemError("a probe takes one decoding and one suffix length; make one for each")
        if self.precision == "float16":
            raise JaxmemError("a probe takes no precision=float16, since it could overflow")
        for name in filter(self.has, VerdictOptions.fields()):
            if not self.has_controls:
                raise JaxmemError(f"{name} needs controls")


class _Lent(Model):
    """A model that has weights only while they are lent to it, and so has no fingerprint."""

    def __init__(self, model: Model):
        self._model = model
        self._forward: Forward | None = None
        self.name, self.vocabulary, self.context = model.name, model.vocabulary, model.context
        self.mesh, self.end_tokens = model.mesh, model.end_tokens

    @property
    def tokenizer(self) -> Tokenizer:
        return self._model.tokenizer

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "revision": None, "fingerprint": None}

    def unbound(self, precision: str) -> Unbound:
        return self._model.unbound(precision)

    def forward(self, precision: str) -> Forward:
        assert self._forward, "it has no weights between calls"
        return self._forward

    @contextlib.contextmanager
    def running(self, forward: Forward) -> Iterator[None]:
        self._forward = forward
        try:
            yield
        finally:
            self._forward = None


class Probe:
    """Measures the same texts again and again, as a training run changes the weights.

    `probe(params)` returns a flat dictionary of floats, and `probe()` does so for the model's
    present weights. Only the first call compiles, and no call keeps the params.

    Args:
        model: from `load` or `wrap`.
        data: the texts, in any form that `score` reads.
        controls: texts that the model is not trained on. They add the calibrated rate and the AUC.
        options: those of `calibrate` that say what is scored, such as `prefix` and `metric`.

    Example:
        >>> model = jaxmem.load("EleutherAI/pythia-70m")
        >>> texts = ["Permission is hereby granted, free of charge, to any person obtaining a copy"]
        >>> probe = jaxmem.Probe(model, texts, prefix=8, suffix=6)
        >>> probe(model.decoder.arrays())
        {'greedy_rate': 0.0, 'rate': 1.0}
    """

    def __init__(self, model: ModelLike, data: Data, controls: Data | None = None, **options: Any):
        self._model = _Lent(as_model(model, None))
        groups = {CANDIDATE: data} if controls is None else {CANDIDATE: data, CONTROL: controls}
        if any(as_run(each) is not None for each in groups.values()):
            raise JaxmemError("a probe takes texts; a finished run has other weights' scores")
        inputs = [Input(role, each) for role, each in groups.items()]
        given = options | {"model": self._model, "has_controls": controls is not None}
        self._call = call = checked_call(_ProbeCall.unchecked(given), inputs)
        read = functools.partial(NewRows, options=call, counts=False)
        self._study = study = Study(call, inputs, read, Exclusions())

        self._matching = None
        if controls is not None:
            unscored = study.unscored()
            self._matching = Matching(unscored, lambda: [g.sequences() for g in study.pending])
            check_overlap(calibration := self._matching.calibration(unscored, call.alpha))
            check_controls_suffice(calibration)

        self._unbound = self._model.unbound(call.precision)
        self._names = ParamNames(self._unbound.present())
        self._free_bytes = 0  # until the first call

    def __call__(self, params: Any = None) -> dict[str, float]:
        present = self._unbound.present()
        arrays = self._names.arrays(present if params is None else params, present)
        with jax.set_mesh(None):  # the training loop may have set its own
            forward = self._unbound.forward(arrays)
            self._free_bytes = self._free_bytes or forward.free_bytes
            with self._model.running(replace(forward, fixed_bytes=self._free_bytes)):
                groups = list(self._study.scored(Journal()))
        figures = score_figures(groups[0].scores)
        if self._matching:
            figures |= {f"control_{k}": v for k, v in score_figures(groups[1].scores).items()}
            figures |= calibration_figures(self._matching.calibration(groups, self._call.alpha))
        return figures

    def __repr__(self) -> str:
        counts = (f"{len(g.sequences().ids):,} {g.role}s" for g in self._study.pending)
        return f"Probe({self._model.name}: {', '.join(counts)})"
