"""The dense operators and the optimizer against torch's own."""

import copy

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from subpool_dgl import ops
from subpool_dgl.ops.cpu.extension import allocate_tensor
from tests.ops.cases import assert_all_close, compute_with_gradients


def create_inputs(*shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, dtype=dtype) for shape in shapes]


def define_activation(x, bias, slope, addend=0, normalize=False):
    x = x + addend + bias
    return functional.prelu(functional.normalize(x) if normalize else x, slope)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("row_count", "in_width", "out_width"),
    [
        (70_001, 1, 1),
        (10_007, 7, 3),
        (1031, 64, 6),
        (1033, 40, 64),
        (523, 131, 200),
        (300, 300, 17),
    ],
)
def test_matmul_matches_linear(row_count, in_width, out_width, dtype, device):
    inputs = create_inputs((row_count, in_width), (out_width, in_width), out_width, dtype=dtype)
    actual = compute_with_gradients(lambda x, w, b: ops.matmul(x, w.T, b), inputs, device)
    tolerance = 3e-3 if dtype == torch.float32 else 1e-10
    expected = compute_with_gradients(functional.linear, inputs)
    assert_close(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("class_count", [2, 6, 40])
@pytest.mark.parametrize(("is_weighted", "scale"), [(False, 1), (True, 1), (True, 1000)])
def test_cross_entropy_matches_torch(class_count, is_weighted, scale, backend_device):
    torch.manual_seed(0)
    logits = scale * torch.randn(1500, class_count)
    labels = torch.randint(class_count, (1500,), device=backend_device)
    weights = torch.rand(class_count, device=backend_device) if is_weighted else None
    actual, expected = (
        compute_with_gradients(criterion, [logits], backend_device)
        for criterion in (
            ops.CrossEntropy(labels, weights),
            lambda x: functional.cross_entropy(x, labels, weights),
        )
    )
    assert_close(actual, expected, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize(("width", "normalize"), [(5, True), (64, False), (300, True)])
def test_activation_matches_torch(width, normalize, backend_device):
    inputs = create_inputs((150, width), width, 1, (150, width))

    def activate_rows(x, *parameters):
        return ops.apply_activation(x, ops.Activation(*parameters, normalize))

    actual = compute_with_gradients(activate_rows, inputs, backend_device)
    doubles = [tensor.double() for tensor in inputs]
    expected = compute_with_gradients(lambda *x: define_activation(*x, normalize), doubles)
    assert_all_close(actual, expected, 2e-5)


@pytest.mark.parametrize("normalize", [False, True])
def test_both_passes_of_dropout_use_one_mask(normalize, backend_device):
    inputs = create_inputs((60, 70), 70, 1, (60, 70))

    def activate_rows(x, *parameters):
        return ops.apply_activation(x, ops.Activation(*parameters, normalize, 0.4))

    torch.manual_seed(0)
    actual = compute_with_gradients(activate_rows, inputs, backend_device)
    keep_mask = actual[0] != 0
    expected = compute_with_gradients(
        lambda *x: define_activation(*x, normalize) * keep_mask / 0.6, inputs
    )
    assert_all_close(actual, expected, 2e-5)
    assert keep_mask.double().mean().item() == pytest.approx(0.6, abs=0.03)
    assert not compute_with_gradients(activate_rows, inputs, backend_device)[0].equal(actual[0])


@pytest.mark.parametrize("widths", [(128, 64, 40), (7, 20, 3), (64, 128, 2)], ids=str)
@pytest.mark.parametrize("is_transposed", [False, True])
def test_fused_layers_match_torch(widths, is_transposed, backend_device):
    shapes = (300, widths[0]), widths[:2], widths[1], 1, widths[1:]
    inputs = create_inputs(*shapes)
    expected = compute_with_gradients(
        lambda x, first, bias, slope, second: define_activation(x @ first, bias, slope) @ second,
        [tensor.double() for tensor in inputs],
    )
    x, first, bias, slope, second = (tensor.to(backend_device) for tensor in inputs)
    if not (backend := ops.get_fused_backend(x)):
        pytest.skip("the reference has no fused kernels")
    if is_transposed:
        first, second = first.T.contiguous().T, second.T.contiguous().T
    gradients = [torch.empty_like(tensor) for tensor in (x, first, bias, slope, second)]
    layers = [
        ops.Layer(x, None, first, grad_weight=gradients[1]),
        ops.Layer(x.new_empty(300, widths[1]), ops.Activation(bias, slope), second, *gradients[2:]),
    ]
    out = x.new_empty(300, widths[2])
    backend.bind_layers(layers, out)()
    (upstream,) = compute_with_gradients(torch.clone, [out], backend_device)[1:]
    backend.bind_layers_backward(layers, upstream.to(out), gradients[0])()
    assert_all_close([tensor.cpu().double() for tensor in (out, *gradients)], expected, 1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("penalty", [0, 0.5])
def test_adamw_matches_torch(dtype, penalty, backend_device):
    shapes = (3, 900), (40, 3), (), *[(size,) for size in range(1, 8)]
    parameters = [x.to(backend_device) for x in create_inputs(*shapes, dtype=dtype)]
    parameters[1] = parameters[1].T.contiguous().T
    expected = copy.deepcopy([parameter.requires_grad_() for parameter in parameters])
    optimizer = ops.AdamW(parameters, 0.01, 0.1, penalty)
    torch_optimizer = torch.optim.AdamW(expected, 0.01, weight_decay=0.1)
    for step in range(5):
        torch_optimizer.zero_grad()
        # The last parameter has no gradient in the first step.
        for tensors, l2_weight in ((parameters, 0), (expected, penalty / 2)):
            loss = sum(tensor.sin().sum() for tensor in tensors[: None if step else -1])
            (loss + l2_weight * sum(matrix.square().sum() for matrix in tensors[:2])).backward()
        optimizer.step()
        torch_optimizer.step()
    assert_close(parameters, expected, rtol=1e-5, atol=1e-5)


def test_memory_is_reused_only_once_nothing_views_it():
    like = torch.empty(0)
    first = allocate_tensor((1000, 37), like)
    address, view = first.data_ptr(), first[5:]
    del first
    second = allocate_tensor((1000, 37), like)
    assert second.data_ptr() != address
    del view
    assert allocate_tensor((1000, 37), like).data_ptr() == address
