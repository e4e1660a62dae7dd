import pytest
import torch

from subpool_dgl.ops import dispatch
from subpool_dgl.ops.cpu.extension import INSTRUCTION_SETS
from tests.conftest import use_kernels


@pytest.fixture(params=["interpreter", "cuda"])
def triton_device(request):
    """The device on which the Triton kernels run: the CPU in the interpreter, or a GPU."""
    return select_backend(request, request.param)


@pytest.fixture(params=[*INSTRUCTION_SETS, "reference", "interpreter", "cuda", "cuda-reference"])
def backend_device(request):
    """Runs a test on every backend, and returns the device of its tensors."""
    return select_backend(request, request.param)


def select_backend(request, name):
    monkeypatch = request.getfixturevalue("monkeypatch")
    if name == "interpreter":
        request.getfixturevalue("interpreter")
    elif name in INSTRUCTION_SETS:
        use_kernels(monkeypatch, name)
    elif name.endswith("reference"):
        monkeypatch.setattr(dispatch, "REQUESTED_BACKEND", "reference")
    if name.startswith("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device("cuda", 0) if name.startswith("cuda") else torch.device("cpu")
