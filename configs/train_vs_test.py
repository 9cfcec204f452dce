"""Emails that the model was trained on (Enron), beside emails that it was not (TREC 2007 spam).

Hayes et al., Figure 7. `jaxmem calibrate --rules=published` takes the two finished runs as data
and controls.
"""

import common


def get_config():
    config = common.probabilistic_extraction(common.pythia("2.8b"), "enron", "trec")
    config.options.budget = 5e5  # where the paper quotes 4.4% against 0.3%
    return config
