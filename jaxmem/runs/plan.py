"""What a run is asked to do, as named facts. A folder only ever serves one plan."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

from jaxmem.core import hosts
from jaxmem.core.columns import CANDIDATE
from jaxmem.core.errors import JaxmemError
from jaxmem.core.fields import Changes, Options
from jaxmem.core.options import Settings
from jaxmem.core.provenance import Provenance

Plan = dict[str, Any]

COMMAND = "the command"  # its entry in a plan


class Subject(TypedDict):
    """One group of a run, as its summary lists it."""

    role: str
    provenance: Provenance
    exclusions: list[dict[str, Any]]


class Request(NamedTuple):
    command: str
    subjects: Sequence[Subject]
    pairs: Any = None  # of a census
    options: type[Options] = Settings  # that its settings are

    def as_stored(self, summary: dict[str, Any]) -> "Request":
        """The request that a finished run of the same command answered."""
        alone = Subject(role=CANDIDATE, provenance=summary["provenance"], exclusions=[])
        return self._replace(subjects=summary.get("groups", [alone]), pairs=summary.get("pairs"))

    def plan(self) -> Plan:
        count = len(self.subjects)
        plan = {COMMAND: self.command, "the number of groups": count, "the pairing": self.pairs}
        for number, subject in enumerate(self.subjects, 1):
            whose = f" (group {number}, {subject['role']})" if count > 1 else ""
            plan |= {name + whose: value for name, value in self._facts(subject).items()}
        return json.loads(json.dumps(plan))

    def _facts(self, subject: Subject) -> Plan:
        record = subject["provenance"]
        model, tokenizer, data = record["model"], record["tokenizer"], record["data"]
        options = self.options.recorded(record["settings"])
        corpus = record["settings"].get("training_corpus")
        reference = record.get("reference")
        # An option that has no effect may have had another default.
        unused = {name for name, field in options.fields().items() if options.lacks(field)}
        settings, free = options.settings(), unused | options.fields(Changes.SPEED).keys()
        return {
            "the fingerprint of the weights": model["fingerprint"],
            "the model's config": _arithmetic(model.get("config", {})),
            "the fingerprint of the tokenizer": tokenizer and tokenizer["fingerprint"],
            **{name: _listed(value) for name, value in settings.items() if name not in free},
            "the fingerprint of the reference model": reference and reference["fingerprint"],
            "the reference model's config": reference and _arithmetic(reference.get("config", {})),
            "the fingerprint of the reference's tokenizer": reference and reference["tokenizer"],
            "the fingerprint of the data": data["fingerprint"],
            "the fingerprint of the chat template": data.get("chat_template"),
            "the fingerprint of the group_by column": data.get("labels"),
            "the fingerprint of the training corpus": corpus and corpus["fingerprint"],
            "the list of exclusions": subject["exclusions"],
        }


def planned(plan: Plan, option: str) -> Any:
    """The first group's value of an option that takes only one, or None."""
    values = (_listed(value)[0] for name, value in plan.items() if name.split()[0] == option)
    return next(values, None)


def check_same_plan(earlier: Plan, now: Plan, complaint: str) -> None:
    for name, value in now.items():
        before = earlier.get(name, value)  # an option may be newer than a stored plan
        if _listed(before) != _listed(value):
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
