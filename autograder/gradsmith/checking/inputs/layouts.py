"""The example's values, laid out differently in memory."""

from collections.abc import Callable, Iterator
from itertools import islice

import torch
from torch import Tensor

from gradsmith.checking.inputs.case import Case


def transposed(tensor: Tensor) -> Tensor:
    order = tuple(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


def gapped(tensor: Tensor) -> Tensor:
    if not tensor.dim():
        return tensor
    return torch.stack([tensor, torch.zeros_like(tensor)], dim=-1)[..., 0]


def channels_last(tensor: Tensor) -> Tensor:
    """With three axes this is a transpose of the last two, as a sequence model makes it."""
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.dim() > 2 else tensor


def expanded(tensor: Tensor) -> Tensor:
    """Unlike the other layouts, this changes the values: all become the first one."""
    return tensor.flatten()[0].expand(tensor.shape) if tensor.numel() else tensor


#: Each name reads after "laid out like".
LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "a transpose": transposed,
    "a strided slice": gapped,
    "a channels-last batch": channels_last,
}


def laid_out(case: Case, word: str) -> dict[int, Tensor]:
    """The arguments that this layout leaves with other strides, and not contiguous."""
    laid = {i: LAYOUTS[word](tensor) for i, tensor in case.tensors().items()}
    new = {i: t for i, t in laid.items() if t.stride() != case.items[i].stride()}
    return {i: tensor for i, tensor in new.items() if not tensor.is_contiguous()}


def other_strides(case: Case) -> Iterator[Case]:
    for word in LAYOUTS:
        laid = laid_out(case, word)
        for i, tensor in islice(laid.items(), 4):
            yield case.changed({i: tensor}, f"{case.names[i]} laid out like {word}")
        if len(laid) > 1:
            yield case.changed(laid, f"every input laid out like {word}")
