"""The conformal test on OLMo 2, with suffixes of 50 and of 10 tokens from one pass.

Cooper et al., Figures 3 and 4 (32B), and their appendix (7B and 13B). The data are Wikipedia
articles of 2021 to 2023, which are in OLMo 2's corpus, and the controls are articles of 2024.
"""

import common
from ml_collections import ConfigDict


def get_config():
    config = ConfigDict()
    config.command = "calibrate"
    config.models = ("allenai/OLMo-2-1124-7B", "allenai/OLMo-2-1124-13B", "allenai/OLMo-2-0325-32B")
    config.data = {"wikipedia": {"data": common.path(), "controls": common.path()}}
    config.options = {
        "rules": "published",
        "sample": 5000,
        "suffix": (50, 10),
        "alpha": 0.001,  # where the paper quotes 2.64% at 50 tokens, and 1.06% at 10
    }
    return config
