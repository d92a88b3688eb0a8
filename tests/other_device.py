"""A stand-in for a GPU. Its tensors claim the device "meta", but have values, and follow CUDA's rules on mixing."""

import collections

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
COPIES = (torch.ops.aten.copy_.default, torch.ops.aten._to_copy.default)


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        tensor = cls._make_wrapper_subclass(cls, held.shape, dtype=held.dtype, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("a tensor on another device cannot be an array")
        return self.detach().cpu().numpy()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        raise RuntimeError("the other device is used outside its context")


class OtherDevice(TorchDispatchMode):
    """Within this context `DEVICE` works. `work` counts the numbers that each operation has produced there."""

    def __init__(self):
        super().__init__()
        self.work = collections.Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        leaves = tree_leaves((args, kwargs))
        tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
        devices = [each for each in leaves if isinstance(each, torch.device)] + [each.device for each in tensors]
        if DEVICE not in devices:
            return operation(*args, **kwargs)
        # In inference mode, such operations as `to` and `linear` arrive whole.
        if operation._can_decompose():
            with self:
                return operation.decompose(*args, **kwargs)
        if operation not in COPIES and any(each.ndim and not isinstance(each, DeviceTensor) for each in tensors):
            raise RuntimeError(f"{operation} mixes two devices")

        held_args, held_kwargs = tree_map_only(DeviceTensor, lambda each: each.held, (args, kwargs))
        target = kwargs.get("device") or DEVICE
        result = operation(*held_args, **(held_kwargs | ({"device": "cpu"} if "device" in kwargs else {})))
        if target != DEVICE or (operation is COPIES[0] and not isinstance(args[0], DeviceTensor)):
            return result
        if isinstance(result, torch.Tensor):
            self.work[operation.overloadpacket.__name__] += result.numel()
        # A view is an inference tensor only if its base is.
        with torch.inference_mode(args[0].is_inference() if operation.is_view else torch.is_inference_mode_enabled()):
            wrapped = tree_map_only(torch.Tensor, DeviceTensor, result)
        return return_and_correct_aliasing(operation, args, kwargs, wrapped)
