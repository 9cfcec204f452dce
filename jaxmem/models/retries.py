"""Asks the hub again after a transient error. Its client retries only some requests."""

import time
from collections.abc import Callable
from typing import TypeVar

from huggingface_hub.errors import HfHubHTTPError

Answer = TypeVar("Answer")

_WAITS = (1, 2, 4, 8)  # seconds
_LONGEST_WAIT = 60  # seconds, where the hub says how long to wait
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}


def retrying(request: Callable[[], Answer], *, cached: bool = False) -> Answer:
    """With a `cached` copy to fall back on, it waits only briefly, and not for a network."""
    for wait in _WAITS[:2] if cached else _WAITS:
        try:
            return request()
        except HfHubHTTPError as error:
            if error.response.status_code not in _TRANSIENT_STATUSES:
                raise
            asked = error.response.headers.get("Retry-After", "")
            if asked.isdecimal() and not cached:
                wait = min(int(asked), _LONGEST_WAIT)
        except Exception as error:
            unreachable = _is_a(error, "ConnectError") or _is_a(error, "TimeoutException")
            if not is_network_error(error) or (cached and unreachable):
                raise
        time.sleep(wait)
    return request()


def is_network_error(error: Exception) -> bool:
    return _is_a(error, "TransportError")


def _is_a(error: Exception, kind: str) -> bool:
    """By name, since versions of the hub's client use either httpx or httpx2."""
    return any(each.__name__ == kind for each in type(error).__mro__)
