"""The columns of the table of scores that several layers know by name."""

TEXT_COLUMNS = ("tokens", "prefix_text", "suffix_text")
CONTAINS_TARGET = "contains_target"
COMPRESSION = "compression_ratio"
REPETITIVE = "repetitive"
COPY = "copy"  # whether a window repeats an earlier part of its document
LABEL = "label"  # the row's value in the user's column
KIND = "kind"  # the pattern that a target matched
REPETITIONS = "repetitions"  # of the suffix in the training corpus
CONTAMINATED = "contaminated"  # where in that corpus a near-duplicate is
SHARED = "shared"  # numbers the sequences that both groups have
LOG_ODDS = "log_odds"  # of being a candidate, by the blind baseline
METRIC_PREFIX = "metric_"  # with its name, the column of a metric other than q

CANDIDATE, CONTROL = "candidate", "control"  # the values of the column `group`
