"""Extraction against model size, on three parts of the Pile.

Hayes et al., Figures 3, 4, 10 and 11 (Enron), 14 (Wikipedia) and 15 (GitHub).
"""

import common


def get_config():
    models = common.pythia("1b", "2.8b", "6.9b", "12b")
    return common.probabilistic_extraction(models, "enron", "wikipedia", "github")
