"""The conformal test on OLMo 2, with suffixes of 50 and of 10 tokens from one pass.

Cooper et al., Figures 3 and 4 (32B), and their appendix (7B and 13B).
"""

import common


def get_config():
    models = ("allenai/OLMo-2-1124-7B", "allenai/OLMo-2-1124-13B", "allenai/OLMo-2-0325-32B")
    config = common.matched_wikipedia(models, articles=5000)
    config.options.suffix = (50, 10)
    config.options.alpha = 0.001  # where the paper quotes 2.64% at 50 tokens, and 1.06% at 10
    return config
