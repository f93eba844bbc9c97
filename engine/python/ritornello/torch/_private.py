"""All that the package's Python uses of PyTorch's private interface. `src/pytorch.rs` has what a warm call does.

Whatever a version of PyTorch lacks is `Missing` here, which is false, and an error only once it is used.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import reduce
from importlib import import_module
from inspect import currentframe
from typing import Any, NoReturn
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from .._native import Error


class Unavailable(Error):
    """This version of PyTorch lacks something."""


class Missing:
    def __init__(self, path: str) -> None:
        self._path = path

    def __bool__(self) -> bool:
        return False

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Unavailable(f"ritornello.torch needs `{self._path}` for this, which PyTorch {torch.__version__} lacks")

    __call__ = __instancecheck__ = __mro_entries__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self._refuse()


def find(module: str, name: str) -> Any:
    try:
        return reduce(getattr, name.split("."), import_module(module))
    except (ImportError, AttributeError):
        return Missing(f"{module}.{name}")


# Trees
TreeSpec: Any = find("torch.utils._pytree", "TreeSpec")
tree_flatten = find("torch.utils._pytree", "tree_flatten")
tree_map = find("torch.utils._pytree", "tree_map")

# Noticing tracers and transforms
frame_callback = find("torch._C._dynamo.eval_frame", "get_eval_frame_callback")
count_dispatch_modes = find("torch._C", "_len_torch_dispatch_stack")
are_transforms_active = find("torch._C", "_are_functorch_transforms_active")
is_jit_tracing = find("torch._C", "_is_tracing") or (lambda: False)
active_fake_mode = find("torch._guards", "active_fake_mode")

# Capturing a cell
TorchDispatchMode: Any = find("torch.utils._python_dispatch", "TorchDispatchMode")
FakeTensor: Any = find("torch._subclasses.fake_tensor", "FakeTensor")
FakeTensorMode: Any = find("torch._subclasses.fake_tensor", "FakeTensorMode")
DynamicOutputShapeException: Any = find("torch._subclasses.fake_tensor", "DynamicOutputShapeException")
FunctionalTensor: Any = find("torch._subclasses.functional_tensor", "FunctionalTensor")
ConstantSource = find("torch._dynamo.source", "ConstantSource")
decomposition_table = find("torch._decomp", "decomposition_table")
grid_sampler_2d = find("torch._decomp.decompositions", "grid_sampler_2d")
python_dispatcher = find("torch._dispatch.python", "enable_python_dispatcher")
original_view_tracking = find("torch.autograd", "_force_original_view_tracking")
no_dispatch_modes = find("torch._C", "_DisableTorchDispatch")
no_function_modes = find("torch._C", "DisableTorchFunction")
is_wrapped = find("torch._C._functorch", "is_functorch_wrapped_tensor")
_unwrapped = find("torch._C._functorch", "get_unwrapped")
is_forward_ad_enabled = find("torch._C", "_is_fwd_grad_enabled")
set_forward_ad_enabled = find("torch.autograd.forward_ad", "_set_fwd_grad_enabled")
_top_hooks = find("torch._C._autograd", "_top_saved_tensors_default_hooks") or (lambda _: None)
_pop_hooks = find("torch._C._autograd", "_pop_saved_tensors_default_hooks")
_push_hooks = find("torch._C._autograd", "_push_saved_tensors_default_hooks")
_without_dispatch_stack = find("torch.utils._python_dispatch", "_disable_current_modes")
_without_transform_stack = find("torch._functorch.pyfunctorch", "temporarily_clear_interpreter_stack")
_without_fx_patches = find("torch.fx._symbolic_trace", "_maybe_revert_all_patches")
_function_modes = find("torch.overrides", "_get_current_function_mode_stack")
_without_top_function_mode = find("torch.overrides", "_pop_mode_temporarily")
_DeviceContext = find("torch.utils._device", "DeviceContext")

# Operators
assume = find("torch", "_check")
below_autograd = find("torch._C", "_AutoDispatchBelowAutograd")
dynamo_bypassing_wrapper = find("torch._higher_order_ops.wrap", "dynamo_bypassing_wrapper")
higher_order_scan = find("torch._higher_order_ops.scan", "scan_op")
_VariableBuilder = find("torch._dynamo.variables.builder", "VariableBuilder")
_current_translator = find("torch._dynamo.symbolic_convert", "InstructionTranslator.current_tx")
_dynamo_config = find("torch._dynamo", "config")

# The older `vmap` behind `is_grads_batched` and `jacobian(vectorize=True)`
is_legacy_batched = find("torch._C._functorch", "is_legacy_batchedtensor") or (lambda _: False)
remove_legacy_batch = find("torch", "_remove_batch_dim")
add_legacy_batch = find("torch", "_add_batch_dim")


def is_in_dual_level() -> bool:
    return forward_ad._current_level >= 0


def layers_of(tensor: Tensor) -> list[Tensor]:
    """The tensor, and all that transforms have wrapped in it."""
    return [tensor, *layers_of(_unwrapped(tensor))] if is_wrapped(tensor) else [tensor]


def memory_id(tensor: Tensor) -> int:
    """The same for a tensor and its views, even if they have no data."""
    return tensor.untyped_storage()._cdata


def is_view(tensor: Tensor) -> bool:
    return tensor._is_view()


def hooks_of(tensor: Tensor) -> Any:
    return tensor._backward_hooks


def schema_of(operation: Any) -> Any:
    return operation._schema


def expression_of(size: torch.SymInt) -> Any:
    return size.node.expr


def shape_env_of(symbol: torch.SymInt | torch.SymFloat | torch.SymBool) -> Any:
    return symbol.node.shape_env


def fake_mode(shapes: Any) -> Any:
    """A mode of fake tensors, without the bookkeeping that takes nearly half of a first capture."""
    mode = FakeTensorMode(shape_env=shapes, allow_fallback_kernels=False)
    # An entry costs more to make, and with symbols even to find, than the few repeats in one step save.
    mode.cache_enabled = False
    if shapes is not None:
        # To name the user's line in logs, it would import `torch.export` and much of Inductor.
        shapes._get_user_frame = currentframe
    return mode


def has_saved_tensor_hooks() -> bool:
    return _top_hooks(False) is not None


@contextmanager
def without_saved_tensor_hooks() -> Iterator[None]:
    with ExitStack() as stack:
        while hooks := _top_hooks(False):
            _pop_hooks()
            stack.callback(_push_hooks, *hooks)
        yield


def outside_transforms() -> AbstractContextManager[object]:
    return _without_transform_stack() if are_transforms_active() else nullcontext()


def without_onednn() -> AbstractContextManager[Any]:
    """Keeps the decomposition of `nn.LSTM` from ending in oneDNN's kernel. Real operations are not affected."""
    return patch.object(torch._C, "_get_mkldnn_enabled", lambda: False, create=True)


@contextmanager
def without_tracers() -> Iterator[None]:
    """Hides a block from all modes and transforms. The default device stays."""
    with ExitStack() as stack:
        stack.enter_context(outside_transforms())
        stack.enter_context(_without_dispatch_stack())
        stack.enter_context(_without_fx_patches())
        if is_in_dual_level():
            # PyTorch prints a tensor for each overload that it rejects, and would ask a fake one for its tangent.
            stack.enter_context(patch.object(FakeTensor, "__repr__", object.__repr__))
        while (modes := _function_modes()) and not isinstance(modes[-1], _DeviceContext):
            stack.enter_context(_without_top_function_mode())
        yield


@torch.compiler.assume_constant_result
def count_python_draws() -> int:
    """The calls of Python's `random` that Dynamo has met in its trace so far, and will make before its graph runs."""
    return len(_current_translator().output.random_calls)


def let_dynamo_trace(layer: type[nn.Module]) -> None:
    """Dynamo breaks its graph at any subclass of PyTorch's recurrent layers, unless it has a builder for that class."""

    def build(builder: Any, module: nn.Module) -> Any:
        with _dynamo_config.patch(allow_rnn=True):
            return builder.wrap_module(module)

    builders: Callable[[], dict[type, Any]] | None = getattr(_VariableBuilder or None, "_type_dispatch", None)
    if builders and hasattr(_VariableBuilder, "wrap_module") and hasattr(_dynamo_config, "allow_rnn"):
        builders()[layer] = build
