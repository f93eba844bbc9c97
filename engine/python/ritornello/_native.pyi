from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

_Declarations: TypeAlias = Sequence[tuple[str, str, Sequence[int]]]
_Tensors: TypeAlias = Sequence[Any]

RANDOM_STATE: str

class Error(RuntimeError): ...

class Export:
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

class Net:
    outputs: list[str]
    def __init__(self, path: Path, init: Path | None, device: str, fuse: str, plugins: list[Path]) -> None: ...
    def run(self, inputs: Mapping[str, object], fetch: Sequence[str], for_numpy: bool) -> list[Export]: ...
    def stream(self, carried: list[tuple[str, str]]) -> Stream: ...
    def explain(self) -> str: ...

class Stream:
    def run(self, inputs: Mapping[str, object], fetch: Sequence[str], for_numpy: bool) -> list[Export]: ...
    def reset(self) -> None: ...

class Tape: ...

class Halves:
    reached: list[int]
    def __init__(
        self,
        net: str,
        device: str,
        inputs: _Declarations,
        outputs: _Declarations,
        wanted: Sequence[int],
        new_bytes: Callable[[int], Any],
    ) -> None: ...
    def forward(self, stream: int, inputs: _Tensors, outputs: _Tensors) -> tuple[Tape, Any]: ...
    def backward(
        self, stream: int, tape: Tape, saved: Any, inputs: _Tensors, arriving: _Tensors, gradients: _Tensors
    ) -> None: ...
    def explain(self) -> str: ...

class Reads:
    def __init__(
        self,
        reads: Sequence[tuple[int, Callable[[Any], object]]],
        types: Sequence[type],
        pinned: Sequence[tuple[int, object]],
        aliases: Sequence[tuple[int, int]],
        wanted: Sequence[int],
    ) -> None: ...
    def repeat(self, root: object) -> list[Any] | None: ...

def write_net(path: Path, net: str) -> None: ...
