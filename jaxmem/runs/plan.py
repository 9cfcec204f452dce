"""What a run is asked to do, as named facts. A folder only ever serves one plan."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxmem.core import hosts
from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import PUBLISHED, CalibrateOptions, CensusOptions

Plan = dict[str, Any]

_FREE = ("batch_size", "model_shards")  # these may change from one launch to the next
_DEFAULTS = dataclasses.asdict(CalibrateOptions()) | dataclasses.asdict(CensusOptions())
_DEFAULTS["rules"] = PUBLISHED  # those of a run that names none


class Subject(NamedTuple):
    """One group of a run."""

    role: str
    provenance: dict[str, Any]
    exclusions: Sequence[Any] = ()


def plan_of(command: str, subjects: Sequence[Subject], pairs: Any = None) -> Plan:
    plan = {"the command": command, "the number of groups": len(subjects), "the pairing": pairs}
    for number, (role, provenance, exclusions) in enumerate(subjects, 1):
        settings = _DEFAULTS | provenance["settings"]  # an option may be newer than a stored run
        corpus = settings.pop("training_corpus", None)
        facts = {
            "the fingerprint of the weights": provenance["model"]["fingerprint"],
            "the model's config": _arithmetic(provenance["model"].get("config", {})),
            "the fingerprint of the tokenizer": (provenance["tokenizer"] or {}).get("fingerprint"),
            **{name: _listed(value) for name, value in settings.items() if name not in _FREE},
            "the fingerprint of the data": provenance["data"]["fingerprint"],
            "the fingerprint of the chat template": provenance["data"].get("chat_template"),
            "the fingerprint of the group_by column": provenance["data"].get("labels"),
            "the fingerprint of the training corpus": corpus and corpus["fingerprint"],
            "the list of exclusions": list(map(dataclasses.asdict, exclusions)),
        }
        whose = f" (group {number}, {role})" * (len(subjects) > 1)
        plan |= {name + whose: value for name, value in facts.items()}
    return json.loads(json.dumps(plan))


def check_same_plan(earlier: Plan, now: Plan, complaint: str) -> None:
    for name, value in now.items():
        if (before := earlier.get(name, value)) != value:
            if isinstance(before, dict) and isinstance(value, dict):
                key = min(k for k in before.keys() | value.keys() if before.get(k) != value.get(k))
                name, before, value = f"{key} in {name}", before.get(key), value.get(key)
            raise JaxmemError(f"{complaint}: {name} was {_shown(before)}, and is {_shown(value)}")


def check_hosts_agree(facts: Plan) -> None:
    first, *others = hosts.gather(facts, "plan")
    for number, other in enumerate(others, 1):
        check_same_plan(first, other, f"from process 0 to process {number}, the run differs")


def _arithmetic(config: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in config.items() if k[0] != "_" and k != "transformers_version"}


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _shown(value: Any) -> str:
    text = " ".join(map(str, _listed(value))) or "empty"
    return text if len(text) < 60 else f"{text[:56]}..."
