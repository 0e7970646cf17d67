"""A pretend GPU. Its tensors say cuda:0, and so get torch's own CUDA autocast, but they compute on the CPU.

It applies CUDA's rules on devices, and counts the operators that run and the places where the host would wait. It says
nothing about real kernels, cuDNN, NCCL, streams, memory or time, and checks no devices in a backward pass. It rests on
private parts of torch and cannot be removed again, so `install` it in a process of its own.
"""

import sys
import weakref
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, return_and_correct_aliasing
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

aten = torch.ops.aten
GPU, HALF_TYPES = torch.device("cuda", 0), (torch.float16, torch.bfloat16)
COPIES = {aten._to_copy, aten.copy_}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
READ_BY_HOST = {aten._local_scalar_dense, aten.nonzero, aten._unique2, aten.masked_select, aten.bincount, aten.equal}
SUMMED_IN_FLOAT32 = {aten.mm, aten.addmm, aten.bmm, aten.mv, aten.convolution, aten.convolution_backward}
NO_KERNEL = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided, aten._unsafe_view}


@dataclass
class Device:
    bfloat16: bool = True
    error: str | None = None  # what every operator raises
    in_backward: bool = False
    operators: Counter = field(default_factory=Counter)
    waits: Counter = field(default_factory=Counter)  # by the file in sgg/ and the cause
    tensors: weakref.WeakValueDictionary = field(default_factory=weakref.WeakValueDictionary)


device = Device()


def install():
    torch._C._ensureCUDADeviceGuardSet()  # a device guard that does nothing
    # With another backend as "the accelerator", autograd does not ask the driver for streams.
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("unused", torch.cuda)
    torch.backends.cudnn.enabled = False
    torch.__future__.set_overwrite_module_params_on_conversion(True)  # `parameter.data = ...` would keep the class
    answers = dict.fromkeys(["_lazy_init", "manual_seed_all", "get_rng_state", "set_rng_state", "empty_cache"])
    answers |= {"is_available": True, "device_count": 1, "current_device": 0, "get_device_name": "pretend"}
    answers |= {"synchronize": None, "is_current_stream_capturing": False, "device": nullcontext()}
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.is_bf16_supported = lambda *_, **__: device.bfloat16
    torch.cuda.manual_seed = torch.default_generator.manual_seed
    torch.Tensor.pin_memory = lambda self: torch.empty_strided(self.shape, self.stride(), dtype=self.dtype).copy_(self)
    torch.Tensor.backward = _backward
    torch._VF.lstm = _as_one_operator(torch._VF.lstm, "lstm", lambda: torch.float16, on_host=(1,))
    torch.nn.functional.scaled_dot_product_attention = _as_one_operator(
        torch.nn.functional.scaled_dot_product_attention, "attention", lambda: torch.get_autocast_dtype("cuda")
    )


def in_this_thread():
    """The block within which the calling thread can use the device."""
    torch._C._set_only_lift_cpu_tensors(True)  # so that torch.tensor(..., device=) is a copy that we see
    torch.autograd.set_multithreading_enabled(False)
    return _Factories()


def fail(message):
    """From now on every operator raises, as after an error in a real kernel."""
    device.error = message


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset(), "dtype": host.dtype}
        self = torch.Tensor._make_wrapper_subclass(cls, host.shape, device=GPU, **layout)
        self.host, device.tensors[id(self)] = host, self
        return self

    def __repr__(self):
        return f"OnGpu({self.host})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _dispatch(func, args, kwargs or {})


class _Factories(TorchDispatchMode):
    """Catches `device="cuda"` where no argument is on the GPU yet."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _dispatch(func, args, kwargs or {})


def _dispatch(func, args, kwargs):
    operator, target = func.overloadpacket, kwargs.get("device")
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    from_gpu = any(each.is_cuda for each in tensors)
    to_gpu = target.type == "cuda" if target else from_gpu
    if not (from_gpu or to_gpu or device.in_backward):
        return func(*args, **kwargs)
    if device.error:
        raise torch.AcceleratorError(device.error)
    if operator in READ_BY_HOST or operator.__name__ == "nms":
        _note_wait(operator.__name__)
    if not device.in_backward:
        _apply_rules(func, args, kwargs, tensors, to_gpu)
    if not (func.is_view or operator in NO_KERNEL or torch.Tag.inplace_view in func.tags):
        device.operators[operator.__name__] += 1
    on_host = tree_map_only(OnGpu, lambda each: each.host, (args, kwargs | ({"device": "cpu"} if target else {})))
    result = _compute(func, *on_host, {each.dtype for each in tensors})
    if operator is aten.copy_:
        return args[0]
    if device.in_backward or not to_gpu:
        return result
    if func._schema.is_mutable and not func._schema.returns:
        return None
    return return_and_correct_aliasing(func, args, kwargs, tree_map_only(torch.Tensor, OnGpu, result))


def _compute(func, args, kwargs, dtypes):
    """On the host, with CUDA's treatment of half precision."""
    operator = func.overloadpacket
    if operator in (aten._softmax, aten._log_softmax) and args[2]:  # half_to_float
        return func(args[0].float(), args[1], False)
    if operator in (aten._softmax_backward_data, aten._log_softmax_backward_data):
        return func(*args[:3], args[0].dtype).to(args[3])
    if operator in SUMMED_IN_FLOAT32 and len(dtypes) == 1 and (dtype := dtypes.pop()) in HALF_TYPES:
        result = func(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs)
        return tree_map_only(torch.Tensor, lambda each: each.to(dtype), result)
    return func(*args, **kwargs)


def _apply_rules(func, args, kwargs, tensors, to_gpu):
    operator = func.overloadpacket
    if operator in COPIES:
        source, to_gpu = (args[0], to_gpu) if operator is aten._to_copy else (args[1], args[0].is_cuda)
        if source.is_cuda != to_gpu and not (kwargs.get("non_blocking") or args[2:] == (True,)):
            _note_wait("upload" if to_gpu else "download")
        elif source.is_cuda and not to_gpu:
            raise RuntimeError("A download that does not block is read before it arrives.")
    elif operator in INDEXING:
        indices, values = [each for each in args[1] if each is not None], args[2:3]
        if not args[0].is_cuda or any(each.is_cpu and each.dim() for each in values):
            raise RuntimeError(f"{func}: indices and values must be on the device of the indexed tensor")
        for each in (*indices, *values):
            if each.is_cpu:
                _note_wait("upload for indexing")
        for each in indices:
            if each.is_cuda and each.dtype == torch.bool:
                _note_wait("mask")
    elif any(each.is_cpu and (each.dim() or (func._schema.is_mutable and each is args[0])) for each in tensors):
        raise RuntimeError(f"{func}: Expected all tensors to be on the same device, but found cuda:0 and cpu")
    elif operator.__name__.startswith("_fused_"):
        for row in zip(*(each for each in args[:-1] if isinstance(each, list) and each), strict=True):
            if len({(each.dtype, *_layout(each)) for each in row}) > 1:
                raise RuntimeError(f"{func}: params, grads and state must have same dtype, device, and layout")
    if isinstance(kwargs.get("generator"), torch.Generator) and kwargs["generator"].device.type == "cpu":
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")


def _layout(tensor):
    return (stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1)


def _note_wait(cause):
    frame = sys._getframe()
    while frame.f_back and not frame.f_globals.get("__name__", "").startswith("sgg."):
        frame = frame.f_back
    device.waits[f"{frame.f_globals['__name__'].removeprefix('sgg.')} {cause}"] += 1


def _backward(loss, *, real=torch.Tensor.backward):
    """Autograd asks the driver for streams if a gradient says cuda. So they are plain until they reach their leaves."""
    device.in_backward = True
    try:
        real(loss, torch.ones(loss.shape, dtype=loss.dtype))
    finally:
        device.in_backward = False
    for leaf in list(device.tensors.values()):
        if leaf.is_leaf and leaf.grad is not None and leaf.grad.is_cpu:
            leaf.grad = OnGpu(leaf.grad)


class _OneOperator(torch.autograd.Function):
    """A function of GPU tensors that is computed and differentiated on the host, and counts once."""

    @staticmethod
    def forward(ctx, name, function, *tensors):
        device.operators[name] += 1
        with _disable_current_modes(), torch.enable_grad():
            ctx.name, ctx.inputs = name, [each.host.detach().requires_grad_(each.requires_grad) for each in tensors]
            ctx.outputs = function(*ctx.inputs)
            return tuple(OnGpu(each.detach()) for each in ctx.outputs)

    @staticmethod
    def backward(ctx, *gradients):
        device.operators[f"{ctx.name}_backward"] += 1
        with _disable_current_modes():
            found = iter(torch.autograd.grad(ctx.outputs, [e for e in ctx.inputs if e.requires_grad], gradients))
        return None, None, *(next(found) if each.requires_grad else None for each in ctx.inputs)


def _as_one_operator(function, name, autocast_type, on_host=()):
    """For functions whose C++ asks the driver which kernel to use. `on_host` are the arguments that stay there."""

    def call(*args, **kwargs):
        if not args[0].is_cuda:
            return function(*args, **kwargs)
        for place, given in enumerate((*args, *kwargs.values())):
            if any(torch.is_tensor(each) and each.is_cpu != (place in on_host) for each in tree_leaves(given)):
                raise RuntimeError(f"{name}: argument {place} is on the wrong device")
        leaves, structure = tree_flatten((args, kwargs))
        tensors = [each for each in leaves if isinstance(each, OnGpu)]
        if torch.is_autocast_enabled("cuda"):
            tensors = [each.to(autocast_type()) if each.is_floating_point() else each for each in tensors]

        def on_hosts(*hosts):
            hosts = iter(hosts)
            args, kwargs = tree_unflatten([next(hosts) if isinstance(e, OnGpu) else e for e in leaves], structure)
            return tree_leaves(function(*args, **kwargs))

        outputs = _OneOperator.apply(name, on_hosts, *tensors)
        return outputs if len(outputs) > 1 else outputs[0]

    return call
