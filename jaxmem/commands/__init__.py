"""The commands. Each is a module here that defines `COMMAND`, and a name below."""

import importlib

from jaxmem.commands.command import Command
from jaxmem.core.errors import JaxmemError

COMMANDS = [
    "score",
    "calibrate",
    "census",
    "plant",
    "sweep",
    "report",
    "demo",
]


def command_named(name: str) -> Command:
    if name not in COMMANDS:
        raise JaxmemError(f"there is no command {name!r}; try {', '.join(COMMANDS)}")
    return importlib.import_module(f"{__name__}.{name}").COMMAND
