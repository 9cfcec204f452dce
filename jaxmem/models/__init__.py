"""One Flax decoder, a table for each family, and the readers that fill it."""

import logging

# On import, transformers says that models "won't be available" without PyTorch. Here they are.
logging.getLogger("transformers").addFilter(
    lambda record: not record.getMessage().startswith("PyTorch was not found")
)
