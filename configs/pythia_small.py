"""Pythia-70m, 160m and 410m on the Apache-2.0 licence, and on a licence that they never saw.

This is what `jaxmem sweep` runs without a config, so it lives in the package.
"""

from jaxmem.sweeps.small import get_config as get_config
