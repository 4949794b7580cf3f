"""Small operations on tensors that every layer of the checker needs."""

import math
from typing import TypeGuard

import torch
from torch import Tensor


def is_continuous(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def as_real(tensor: Tensor) -> Tensor:
    """A complex tensor gains a last axis for its two parts. Others are returned as they are."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def like(real: Tensor, model: Tensor) -> Tensor:
    """Undo `as_real`."""
    return torch.view_as_complex(real.contiguous()) if model.is_complex() else real


def in_precision(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """A complex tensor stays complex."""
    return tensor.to(dtype.to_complex() if tensor.is_complex() else dtype)


def peak(tensor: Tensor) -> float:
    """The largest magnitude; NaN or infinity if the tensor holds one."""
    if not tensor.numel():
        return 0.0
    real = as_real(tensor.detach())
    # The 8-bit floats have no reductions of their own.
    low, high = torch.aminmax(real.float() if real.itemsize == 1 else real)
    return max(-float(low), float(high))


def finite_peak(tensor: Tensor) -> float:
    top = peak(tensor)
    return top if math.isfinite(top) else peak(as_real(tensor.detach()).nan_to_num(0, 0, 0))


def is_finite(tensor: Tensor) -> bool:
    # A sum is the cheapest test. It can overflow by itself, so a failure needs a second look.
    if tensor.dtype in (torch.float64, torch.float32) and math.isfinite(tensor.sum().item()):
        return True
    return math.isfinite(peak(tensor))


def inner(a: Tensor, b: Tensor) -> float:
    """The real inner product that relates a gradient to a change of the input."""
    b = b if b.dtype == a.dtype else b.to(a.dtype)
    return float(torch.dot(as_real(a).reshape(-1), as_real(b).reshape(-1)))


def copy(tensor: Tensor) -> Tensor:
    """A copy with the same strides that is not a view.

    In-place Functions refuse a leaf, and torch gets their gradients wrong on some views.
    """
    if tensor.is_contiguous():
        return tensor.clone()
    if _overlaps(tensor):
        return tensor.clone(memory_format=torch.contiguous_format)
    dense = tensor.clone()
    if dense.stride() == tensor.stride():
        return dense
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)


def _overlaps(tensor: Tensor) -> bool:
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def is_expanded(tensor: Tensor) -> bool:
    """Whether one number stands for every entry, as in the gradient of a sum."""
    return tensor.numel() > 1 and not any(tensor.stride())
