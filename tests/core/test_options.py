"""What follows from an option's one declaration."""

from dataclasses import dataclass

import pytest

from jaxmem import JaxmemError
from jaxmem.core.fields import Changes, option
from jaxmem.core.options import Settings
from jaxmem.runs.procedure import procedure

NEAR = {"epsilon": 2}
# Each option that decides a score, another value for it, and what it needs to have an effect.
DECISIVE = {
    "bos": ("never", {}),
    "decoding": ("top_k=41", {}),
    "prefix": (49, {}),
    "suffix": (49, {}),
    "template": ("a {prefix}", {}),
    "chat": (True, {}),
    "target": ("email", {}),
    "offset": ("random", {}),
    "per_document": (2, {}),
    "stride": (11, {}),
    "search_steps": (1, {}),
    "search_width": (1, {"search_steps": 1}),
    "search_tokens": (1, {"search_steps": 1}),
    "epsilon": (0, {}),
    "distance": ("hamming", NEAR),
    "estimator": ("sample", NEAR),
    "floor": (0.5, NEAR),
    "beam_width": (1, NEAR),
    "samples": (1, NEAR | {"estimator": "sample"}),
    "replicates": (2, NEAR | {"estimator": "unbiased"}),
}


def procedure_of(kind=Settings, **settings):
    return procedure(kind(**settings), near=bool(settings.get("epsilon")))


@pytest.mark.parametrize("name", DECISIVE)
def test_runs_that_differ_in_such_an_option_are_not_comparable(name):
    value, needs = DECISIVE[name]
    assert procedure_of(**needs) != procedure_of(**needs, **{name: value})
    if needs:
        assert procedure_of() == procedure_of(**{name: value})
        with pytest.raises(JaxmemError, match=f"{name} needs"):
            Settings.of({name: value})


def test_order_spelling_and_analysis_make_no_difference():
    one = procedure_of(decoding=["top_k=4", "top_p=0.5"], suffix=[1, 2], prefix=[3, 4])
    same = {"decoding": ["top_p=0.5", "temperature=1,top_k=4"], "suffix": [2, 1], "prefix": [4, 3]}
    assert one == procedure_of(**same, alpha=0.2, batch_size=3, seed=1, per_token=True)


def test_a_new_option_must_agree_unless_it_says_otherwise():
    @dataclass(kw_only=True)
    class Newer(Settings):
        penalty: float = option(1.0, "It changes scores.")
        colour: str = option("red", "It does not.", changes=Changes.ANALYSIS)

    assert procedure_of(Newer) != procedure_of(Newer, penalty=2)
    assert procedure_of(Newer) == procedure_of(Newer, colour="blue")


def test_an_explicit_none_is_not_inherited_over():
    earlier = {"group_by": "source", "epsilon": 1, "seed": 3}
    options = Settings.unchecked({"group_by": None}).inheriting(earlier)
    assert (options.group_by, options.epsilon, options.seed) == (None, 1, 3)


def test_a_runs_settings_cannot_be_changed():
    with pytest.raises(AttributeError, match="cannot be set"):
        Settings.recorded({}).confidence = 0.1


def test_a_mapping_is_not_taken_for_its_keys():
    with pytest.raises(JaxmemError, match="decoding must be of type str"):
        Settings.of({"decoding": {"greedy": True}})
