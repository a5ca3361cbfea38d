"""A second device for a machine with no GPU. Its tensors are the CPU's, in marked storage, and it
refuses what a GPU refuses: to mix them with the CPU's own, and to give them to NumPy."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("mps")  # a name that autocast and the fused optimisers know
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "new_tensor"}


def is_there(tensor):
    return getattr(tensor.untyped_storage(), "is_there", False)


def tensors_in(*values):
    return [x for x in tree_leaves(values) if isinstance(x, Tensor) and not x.is_meta]


def put_there(value):
    for tensor in tensors_in(value):
        tensor.untyped_storage().is_there = True
    return value


def move(tensor, *args, copy=False, **kwargs):
    device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
    there = is_there(tensor) if device is None else device.type == DEVICE.type
    if args and isinstance(args[0], Tensor):
        there = is_there(args[0])
    layout = layout or torch.preserve_format
    moved = tensor.to(dtype=dtype, copy=copy or there != is_there(tensor), memory_format=layout)
    return put_there(moved) if there else moved


class Elsewhere(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        given = tensors_in(args, kwargs)
        there = any(map(is_there, given))
        if function == Tensor.device.__get__ and there:
            return DEVICE
        if function == Tensor.is_cpu.__get__:
            return not there and function(*args)
        if name in ("to", "cpu") and given:
            return move(*args, *["cpu"] * (name == "cpu"), **kwargs)
        if name in ("numpy", "__array__") and there:
            raise RuntimeError("NumPy cannot read a tensor on another device")
        if name in MAY_MIX:
            there = name == "new_tensor" and is_there(args[0])
        elif there:
            # As on a GPU, single numbers and indices may come from the CPU.
            is_indexed = name in ("__getitem__", "__setitem__") and is_there(args[0])
            operands = tensors_in(args[2:]) if is_indexed else given
            if any(x.ndim and not is_there(x) for x in operands):
                raise RuntimeError(f"{name} was given tensors on two devices")
        if kwargs.get("device") is not None:
            there = torch.device(kwargs["device"]).type == DEVICE.type
            kwargs = kwargs | {"device": "cpu"} if there else kwargs
        result = function(*args, **kwargs)
        return put_there(result) if there else result
