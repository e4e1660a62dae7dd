"""Compiles every Triton kernel for a GPU architecture, without a GPU.

It runs the operators on CPU tensors, and compiles each launch in place of running it. Triton's
interpreter must be off, so this needs its own process: `python -m tests.ops.compile_kernels 90`.
"""

import json
import sys
from functools import partial
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from subpool_dgl import ops
from subpool_dgl.ops import dispatch
from subpool_dgl.ops.cuda import backend, bitmap
from tests.ops.cases import CASES, PATTERNS, compute_with_gradients


def compile_launch(kernel, target, *args, **options):
    compiler = make_backend(target)
    bind_arguments = create_function_from_signature(kernel.signature, kernel.params, compiler)
    parsed, signature, constants, attributes = kernel._pack_args(
        compiler, options, *bind_arguments(*args, **options)
    )
    source = ASTSource(kernel, signature, constants, attributes)
    return triton.compile(source, target=target, options=vars(parsed))


def launch_every_kernel():
    for name, case in CASES.items():
        pattern = PATTERNS["long rows"](case.min_row_size)
        for dtype in (torch.float32, torch.float64)[: 1 + (name == "segment_max")]:
            compute_with_gradients(
                partial(case.run, pattern), case.create_inputs(pattern, 16, dtype)
            )
    bitmap.MIN_ENTRY_COUNT = 1
    ops.spmm(ops.CsrMatrix(pattern), torch.empty(pattern.column_count, 256, dtype=torch.float16))
    # The largest weights that a fused layer may have.
    for shape in ((128, 64), (64, 128)):
        x, weight, out = torch.empty(9, shape[0]), torch.empty(shape), torch.empty(9, shape[1])
        activation = ops.Activation(x[0], x[0, :1], dropout=0.5)
        layers = [ops.Layer(x, activation, weight, x[0], x[0, :1], weight)]
        backend.bind_layers(layers, out)()
        backend.bind_layers_backward(layers, out, x)()
    activation = ops.Activation(x[0], x[0, :1], x, normalize=True)
    optimizer = ops.AdamW([x.requires_grad_(), weight.requires_grad_()], 0.1, 0.1, 0.1)
    logits = ops.apply_activation(x, activation) @ weight
    ops.CrossEntropy(torch.arange(9))(logits).backward()
    optimizer.step()


if __name__ == "__main__":
    gpu_target, shared_bytes = GPUTarget("cuda", int(sys.argv[1]), 32), {}

    def record_launch(kernel, *args, grid, warmup, **options):
        name = f"{kernel.module}.{kernel.__name__}"
        compiled = compile_launch(kernel, gpu_target, *args, **options)
        shared_bytes[name] = max(shared_bytes.get(name, 0), compiled.metadata.shared)

    JITFunction.run = record_launch
    dispatch._select_backend = lambda *_: backend
    torch.cuda.get_device_properties = lambda device: SimpleNamespace(multi_processor_count=100)
    torch.cuda.get_device_capability = lambda device: divmod(gpu_target.arch, 10)
    launch_every_kernel()
    print(json.dumps(shared_bytes))
