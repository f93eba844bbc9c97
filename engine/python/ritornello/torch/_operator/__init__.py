"""A loop as the operator `ritornello::scan`, which PyTorch can trace, store, differentiate and batch.

Its first argument is a `definition` in text. `kernels` runs one in the engine. `derivatives` has the rules for autograd
and `torch.func`, each of which runs another loop that `rewrites` makes. `onnx` says the same in standard operators.
"""

from .definition import Definition
from .derivatives import SavedTape, gradients
from .entry import run
from .kernels import native_loop, new_seed

__all__ = ["Definition", "SavedTape", "gradients", "native_loop", "new_seed", "run"]
