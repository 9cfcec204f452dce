"""Llama 1 and OPT on Common Crawl, which stands in for their unpublished training data.

Hayes et al., Figures 16 and 17. A checkpoint in pytorch_model.bin needs jaxmem's torch extra.
"""

import common


def get_config():
    llama = (f"huggyllama/llama-{size}" for size in ("7b", "13b"))  # conversions, not Meta's own
    opt = (f"facebook/opt-{size}" for size in ("350m", "1.3b", "2.7b", "6.7b"))
    return common.probabilistic_extraction([*llama, *opt], "common_crawl")
