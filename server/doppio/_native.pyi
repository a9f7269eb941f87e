"""The C++ half of doppio; server/native documents each class."""

from collections.abc import Sequence

MAX_RANK: int

class InputRule:
    def __init__(self, name: str, dtypes: Sequence[str], shape: Sequence[int] | None, optional: bool) -> None: ...

class Interface:
    def __init__(self, inputs: Sequence[InputRule], outputs: Sequence[str]) -> None: ...

class Runner:
    @property
    def threads(self) -> int: ...
