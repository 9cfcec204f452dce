"""Extraction over the course of training. This is in neither paper."""

import common


def get_config():
    config = common.probabilistic_extraction(common.pythia("410m", "1b"), "enron")
    config.revisions = tuple(f"step{step}" for step in (1000, 4000, 16_000, 64_000, 143_000))
    return config
