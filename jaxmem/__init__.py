"""What a language model has memorized, and how many queries would get it out.

model = jaxmem.load("EleutherAI/pythia-160m")
scores = jaxmem.score(model, texts)
scores.rate(n=100, p=0.9)
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxmem.commands.calibrate import calibrate as calibrate
    from jaxmem.commands.census import census as census
    from jaxmem.commands.near import check_sampling as check_sampling
    from jaxmem.commands.near import continuations as continuations
    from jaxmem.commands.plant import plant as plant
    from jaxmem.commands.report import reanalyse as reanalyse
    from jaxmem.commands.score import score as score
    from jaxmem.commands.sweep import sweep as sweep
    from jaxmem.core.errors import JaxmemError as JaxmemError
    from jaxmem.core.hosts import join_hosts as join_hosts
    from jaxmem.models.model import Model as Model
    from jaxmem.models.opening import load as load
    from jaxmem.models.opening import save as save
    from jaxmem.models.own.model import wrap as wrap
    from jaxmem.models.own.past import Past as Past
    from jaxmem.results.calibration import Calibration as Calibration
    from jaxmem.results.census import Census as Census
    from jaxmem.results.comparison import Comparison as Comparison
    from jaxmem.results.opening import open_run as open_run
    from jaxmem.results.planting import Planting as Planting
    from jaxmem.results.scores import Scores as Scores
    from jaxmem.results.sweep import Sweep as Sweep
    from jaxmem.stats.rates import Rate as Rate
    from jaxmem.text.documents import Document as Document

# Names are imported on first use, so that analysing a saved run never loads JAX.
_HOMES = {
    "Calibration": "results.calibration",
    "Census": "results.census",
    "Comparison": "results.comparison",
    "Document": "text.documents",
    "JaxmemError": "core.errors",
    "Model": "models.model",
    "Past": "models.own.past",
    "Planting": "results.planting",
    "Rate": "stats.rates",
    "Scores": "results.scores",
    "Sweep": "results.sweep",
    "calibrate": "commands.calibrate",
    "census": "commands.census",
    "check_sampling": "commands.near",
    "continuations": "commands.near",
    "join_hosts": "core.hosts",
    "load": "models.opening",
    "open_run": "results.opening",
    "plant": "commands.plant",
    "reanalyse": "commands.report",
    "save": "models.opening",
    "score": "commands.score",
    "sweep": "commands.sweep",
    "wrap": "models.own.model",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxmem' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxmem.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
