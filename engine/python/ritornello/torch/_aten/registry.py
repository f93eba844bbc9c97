"""How rules are declared, and what they share.

A rule takes PyTorch's own result, which has only a type and a shape, and then the operation's arguments with values
for tensors. What it returns is cast and broadcast to that result.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from .._ir import Size, Value, argument, full, make

aten = torch.ops.aten
Rule = TypeVar("Rule", bound=Callable[..., Any])

_RULES: dict[Any, Callable[..., Any]] = {}
WITHOUT_META: set[Any] = set()


@dataclass
class Scope:
    """What the rules add to a step besides their results."""

    time: Value = field(default_factory=lambda: argument("time", torch.int64, []))
    seed: Value = field(default_factory=lambda: argument("constant", torch.int64, [2]))
    draws: int = 0
    # The present operation's first argument, for the rare rule that depends on strides.
    subject: Any = None
    requirements: list[Value] = field(default_factory=list)


SCOPE: ContextVar[Scope] = ContextVar("scope")


def rule(*operations: Any) -> Callable[[Rule], Rule]:
    """Each operation is one overload, or stands for all of its overloads."""

    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(operations, function))
        return function

    return register


def rule_without_meta(operation: Any) -> Callable[[Rule], Rule]:
    """For an operation of which PyTorch cannot tell the result without values. It is like the operands, broadcast."""
    WITHOUT_META.add(operation.default)
    return rule(operation.default)


def rule_for(overload: Any) -> Callable[..., Any] | None:
    return _RULES.get(overload) or _RULES.get(overload.overloadpacket)


def in_range(index: Value, size: Size, wraps: bool = False) -> Value:
    """An index that fails the run unless it is in range. If it `wraps`, a negative one counts from the end."""
    index = index.cast(torch.int64)
    holds = (index >= (-size if wraps else 0)) & (index < size)
    SCOPE.get().requirements.append(make("require", [holds, index], ["index {} is out of range"], torch.bool, []))
    return index + (index < 0).cast(torch.int64) * size if wraps else index


def widened(x: Value) -> Value:
    """In the type that PyTorch sums it in."""
    return x.cast(torch.float32) if x.dtype in (torch.float16, torch.bfloat16) else x


def zeros_like(x: Value) -> Value:
    return full(0, x.dtype, x.shape)
