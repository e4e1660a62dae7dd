"""A second device whose tensors lie in host memory, and which refuses to mix them with the CPU's.

Importing this registers it for the rest of the process. It says nothing of cuSPARSE, CUDA's
generators or nccl.
"""

import ctypes
import traceback
from collections import Counter

import torch
from torch.utils import backend_registration, dlpack

NAME = "simulated"
# By the package's line that caused them: what would make the host wait for a GPU's result, and
# copies to the device.
waits, uploads = Counter(), Counter()

CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
DLPACK_CPU, DLPACK_EXTENSION, DLPACK_DEVICE_OFFSET = 1, 12, 8
TAKE_HOST_INDICES = {"index", "index_put_", "_index_put_impl_"}
READ_BY_HOST = {"_local_scalar_dense", "nonzero", "bincount", "_unique2", "masked_select", "equal"}

capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
host_csr, host_sampled_addmm = torch.sparse_csr_tensor, torch.sparse.sampled_addmm


def relabelled(tensor, device_type):
    """The same memory and strides, with another device in the DLPack header."""
    capsule = dlpack.to_dlpack(tensor)
    header = capsule_address(capsule, b"dltensor")
    ctypes.c_int32.from_address(header + DLPACK_DEVICE_OFFSET).value = device_type
    return torch.from_dlpack(capsule)


def to_host(value):
    if isinstance(value, torch.Tensor):
        return value if value.is_cpu else relabelled(value, DLPACK_CPU)
    if isinstance(value, list):
        return list(map(to_host, value))
    return torch.device("cpu") if isinstance(value, torch.device) else value


def to_device(value):
    if isinstance(value, list | tuple):
        return type(value)(map(to_device, value))
    return relabelled(value, DLPACK_EXTENSION) if isinstance(value, torch.Tensor) else value


def require_on_device(name, *values):
    for value in values:
        if isinstance(value, list):
            require_on_device(name, *value)
        elif isinstance(value, torch.Tensor) and value.is_cpu and value.ndim:
            raise RuntimeError(f"{name}: expected all tensors on one device, found {NAME} and cpu")


def count(counter):
    lines = (f"{frame.f_code.co_filename}:{line}" for frame, line in traceback.walk_stack(None))
    ours = (line.rpartition("/subpool_dgl/")[2] for line in lines if "/subpool_dgl/" in line)
    counter[next(ours, "outside the package")] += 1


def copy_tensor(source, target, *_):
    if source.device != target.device and source.numel():
        count(waits if target.is_cpu else uploads)
    to_host(target).copy_(to_host(source))
    return target


def run_on_host(op, *args, **kwargs):
    name = op.overloadpacket.__name__
    if op.is_view:
        return op.redispatch(CPU_KERNEL, *args, **kwargs)
    if name == "_copy_from":
        return copy_tensor(*args)
    indices = args[1] if name in TAKE_HOST_INDICES else ()
    require_on_device(name, [value for value in args if value is not indices], *kwargs.values())
    for index in (index for index in indices if index is not None):
        if index.is_cpu or index.dtype == torch.bool:
            count(uploads if index.is_cpu else waits)
    if name in READ_BY_HOST:
        count(waits)
    if name == "_fused_adamw_":  # CUDA's kernel demands this, and the CPU's does not
        for group in zip(*args[:4], strict=True):
            assert len({(t.shape, t.dtype, t.squeeze().stride()) for t in group}) == 1
    host_args, host_kwargs = to_host([*args]), {key: to_host(v) for key, v in kwargs.items()}
    if "out" in kwargs and not kwargs["out"].numel():  # borrowed memory cannot grow
        host_kwargs["out"] = host_kwargs["out"].clone()
        kwargs["out"].data = to_device(op(*host_args, **host_kwargs))
        return kwargs["out"]
    result = op(*host_args, **host_kwargs)
    lent = zip([*host_args, *host_kwargs.values()], [*args, *kwargs.values()], strict=True)
    return next((given for host, given in lent if host is result), to_device(result))


class Csr:
    """Stands for a CSR tensor on the device, and checks what cuSPARSE takes on trust."""

    def __init__(self, indptr, indices, values, shape):
        require_on_device("sparse_csr_tensor", indptr, indices, values)
        assert values.is_contiguous() and len(values) <= shape[0] * shape[1]
        parts = (to_host(part.detach()) for part in (indptr, indices, values))
        # An empty NumPy array has stride 0, which the checks of torch 2.10 refuse.
        parts = (part if len(part) else part.new_empty(0) for part in parts)
        self.host = host_csr(*parts, shape, check_invariants=True)

    def __matmul__(self, x):
        require_on_device("spmm", x)
        return to_device(self.host @ to_host(x.detach()))

    def values(self):
        return to_device(self.host.values())


def sparse_csr_tensor(*parts, **options):
    is_simulated = any(
        isinstance(part, torch.Tensor) and part.device.type == NAME for part in parts
    )
    return Csr(*parts) if is_simulated else host_csr(*parts, **options)


def sampled_addmm(matrix, *sides, **options):
    if not isinstance(matrix, Csr):
        return host_sampled_addmm(matrix, *sides, **options)
    require_on_device("sampled_addmm", *sides)
    matrix.host = host_sampled_addmm(matrix.host, *(to_host(x.detach()) for x in sides), **options)
    return matrix


backend_registration._setup_privateuseone_for_python_backend(NAME)
getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
torch.autograd.set_multithreading_enabled(False)
library = torch.library.Library("_", "IMPL")
library.fallback(run_on_host, "PrivateUse1")
torch.sparse_csr_tensor, torch.sparse.sampled_addmm = sparse_csr_tensor, sampled_addmm
