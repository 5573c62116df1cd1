"""A lookup table that fills itself."""

from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

_CAPACITY = 200_000


class Memo(dict[K, V]):
    """Remembers a function's results. A hit runs no Python, so it suits `str.translate` and `map`."""

    def __init__(self, function: Callable[[K], V]) -> None:
        self._function = function

    def __missing__(self, key: K) -> V:
        if len(self) >= _CAPACITY:
            self.clear()
        value = self[key] = self._function(key)
        return value
