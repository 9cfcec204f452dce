"""Each score beside the share of draws that hit."""

from jaxmem.report.formatting import aligned, probability
from jaxmem.results.sampling_check import SamplingCheck
from jaxmem.stats.rates import Rate


def text(check: SamplingCheck) -> str:
    listed = zip(check.ids, check.log_probs, check.hits, strict=True)
    rows = [[name, probability(q), repr(Rate(hits, check.samples))] for name, q, hits in listed]
    return aligned([["id", "score", "sampled"], *rows])
