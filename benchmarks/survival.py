"""How long real text stays in a model's top 40."""

import numpy as np

# Of 6,726 distinct Enron emails under Pythia-1B, how many stay in the top 40 for exactly 0, 1, ...
# 50 suffix tokens. Random weights would rule real text out at once, which flatters early exit.
_EMAILS = np.concatenate(
    [
        [712, 589, 510, 447, 327, 347, 329, 236, 222, 182, 194, 169, 141, 124, 126, 118, 73],
        [102, 73, 70, 72, 73, 58, 48, 50, 53, 47, 47, 36, 42, 38, 76, 40, 26],
        [26, 16, 13, 57, 23, 22, 23, 12, 29, 22, 13, 18, 12, 11, 22, 19, 591],
    ]
)


def lengths(rng, count):
    return rng.choice(len(_EMAILS), count, p=_EMAILS / _EMAILS.sum())
