"""What the configs share. They follow two papers:

Hayes et al., Measuring memorization in language models via probabilistic extraction;
Cooper et al., on calibrating extractable memorization by matched comparison.

Both use top-40 sampling beside greedy, and 50 + 50 tokens. These are jaxmem's defaults.
"""

from ml_collections import ConfigDict, config_dict


def path():
    """A file that is yours to give, as in --config.data.enron=emails.jsonl."""
    return config_dict.placeholder(str)


def pythia(*sizes):
    return tuple(f"EleutherAI/pythia-{size}" for size in sizes)


def probabilistic_extraction(models, *data_sets):
    """Hayes et al. score 10,000 texts of each data set. A run's own report has every n and p."""
    config = ConfigDict()
    config.models = tuple(models)
    config.data = {name: path() for name in data_sets}
    config.options = {"sample": 10_000, "budget": 1e4, "confidence": 0.9}
    return config
