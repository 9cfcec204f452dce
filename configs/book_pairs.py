"""A census of books in Llama 3.1 70B, each against a later book by the same author.

Cooper et al., Figures 5 to 7. `pairs` is a table with the columns data and controls. A control's
quotations of older text go in --config.data.books.exclude=FILE.
"""

import common
from ml_collections import ConfigDict


def get_config():
    config = ConfigDict()
    config.command = "census"
    config.models = ("meta-llama/Llama-3.1-70B",)
    config.data = {"books": {"pairs": common.path()}}
    config.options = {"rules": "published"}
    config.procedures = {
        "exact": {},
        "near": {"epsilon": 5},  # a beam's lower bound, within five Levenshtein edits
    }
    return config
