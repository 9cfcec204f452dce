"""Two models of the Pile, which greedy decoding and sampling rank in opposite orders.

Hayes et al., Figure 5. Their tokenizers differ, so give texts and not token ids.
"""

import common


def get_config():
    models = (*common.pythia("1b"), "EleutherAI/gpt-neo-1.3B")
    return common.probabilistic_extraction(models, "enron")
