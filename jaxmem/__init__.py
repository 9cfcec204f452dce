"""What a language model has memorized, and how many queries would get it out.

`score`, `calibrate` and `census` are the main functions, and `help` lists each one's options.
"""

import lazy_loader

# The names are in `__init__.pyi`. Each loads on first use, so analysing a run never imports JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
