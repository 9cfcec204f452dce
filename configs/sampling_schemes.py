"""Extraction under top-k, top-p and temperature sampling, all in one pass.

Hayes et al., Figures 12 and 13. The values of k, p and the temperature are our own choice.
"""

import common


def get_config():
    config = common.probabilistic_extraction(common.pythia("2.8b"), "enron")
    config.options.decoding = (
        *(f"top_k={k}" for k in (2, 10, 40, 100)),
        *(f"top_p={p}" for p in (0.5, 0.7, 0.9, 0.95)),
        *(f"temperature={t}" for t in (0.25, 0.5, 0.75, 1)),
    )
    return config
