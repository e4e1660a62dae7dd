"""The choice of the backend, and the operators' registration in torch."""

import re
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import subpool_dgl as sp
from subpool_dgl.ops import dispatch, registration
from subpool_dgl.ops.cuda import backend as cuda_backend
from tests.graphs import run_python
from tests.ops.cases import CASES, PATTERNS, assert_all_close, compute_with_gradients


def get_backend_name(device):
    return dispatch.get_backend(torch.device(device)).__name__.split(".")[-2]


@pytest.mark.parametrize(
    ("requested", "expected"),
    [
        (None, ["cpu", "reference", "reference"]),
        ("triton", ["cpu", "cuda", "reference"]),
        ("reference", ["reference"] * 3),
    ],
)
def test_backend_follows_the_device_and_the_variable(requested, expected, monkeypatch):
    monkeypatch.setattr(dispatch, "REQUESTED_BACKEND", requested)
    monkeypatch.setattr(dispatch, "_select_backend", dispatch._select_backend.__wrapped__)
    monkeypatch.setattr(cuda_backend, "IS_INTERPRETED", False)
    assert list(map(get_backend_name, ["cpu", "cuda", "mps"])) == expected


def test_interpreter_serves_the_cpu(interpreter):
    assert get_backend_name("cpu") == "cuda"


def test_unknown_backend_is_refused(monkeypatch):
    monkeypatch.setattr(dispatch, "REQUESTED_BACKEND", "cusparse")
    with pytest.raises(sp.InputError, match="SUBPOOL_BACKEND must be one of triton, reference"):
        get_backend_name("cpu")


def test_cpu_pooling_imports_neither_triton_nor_the_compiler():
    printed = run_python("""
        import sys, torch, subpool_dgl as sp
        x = torch.rand(3, 2, requires_grad=True)
        sp.SubgraphPool()(sp.KHop(1)([[0], [1]], 3), x).sum().backward()
        print({"triton", "torch._dynamo"} & sys.modules.keys())
    """)
    assert printed.strip() == "set()"


def test_no_layer_above_tests_the_device():
    package = Path(sp.__file__).parent
    paths = [p for name in ("sparse", "nn", "training") for p in package.glob(f"{name}/**/*.py")]
    assert len(paths) > 20
    assert not [p for p in paths if re.search(r"is_cpu|is_cuda|\.type [=!]=", p.read_text())]


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "subpool":
            self.calls.append((operator, args))
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("name", CASES)
def test_custom_operators_pass_opcheck_and_match_eager(name, monkeypatch):
    case = CASES[name]
    pattern = PATTERNS["hubs"](case.min_row_size)
    run, inputs = partial(case.run, pattern), case.create_inputs(pattern, 3)
    expected = compute_with_gradients(run, inputs)
    with monkeypatch.context() as patch, OperatorRecorder() as recorder:
        patch.setattr(registration.torch.compiler, "is_compiling", lambda: True)
        actual = compute_with_gradients(run, inputs)
    assert_all_close(actual, expected, 1e-14)
    assert len(recorder.calls) >= 2
    for operator, args in recorder.calls:
        # opcheck copies the arguments, so the operator must also work without cached layouts.
        copies = [a.detach().clone() if isinstance(a, torch.Tensor) else a for a in args]
        results = torch.library.opcheck(
            operator, copies, test_utils=("test_schema", "test_faketensor")
        )
        assert set(results.values()) == {"SUCCESS"}
