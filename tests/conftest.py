import os
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings
from torch.utils import backend_registration

from experiments.pyg_patches import patch_pyg
from subpool_dgl.cli import main
from subpool_dgl.ops import dispatch
from subpool_dgl.ops.cpu import extension
from subpool_dgl.ops.cpu.extension import INSTRUCTION_SETS

# Triton reads this on its import, which PyG causes, so one process cannot test both routes.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
else:
    dispatch.REQUESTED_BACKEND = dispatch.REQUESTED_BACKEND or "triton"

patch_pyg()

# Torch has one accelerator to a process, so the simulated one would displace a GPU.
CAN_SIMULATE = not torch.cuda.is_available() and hasattr(
    backend_registration, "_setup_privateuseone_for_python_backend"
)
if CAN_SIMULATE:
    # Autograd counts the devices at a process's first backward pass, so this cannot wait.
    from tests import simulated_device

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")

if os.environ.get("SUBPOOL_DATA"):
    # Some tests change the working folder.
    os.environ["SUBPOOL_DATA"] = str(Path(os.environ["SUBPOOL_DATA"]).resolve())


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["SUBPOOL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seeded_generator():
    """A test's random inputs must not depend on which tests ran before it."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("SUBPOOL_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs the real datasets in SUBPOOL_DATA")
    return Path(folder)


@pytest.fixture(params=[*INSTRUCTION_SETS, "simulated", "cuda"])
def device(request, monkeypatch):
    """Runs a test on each build of the kernels, on a simulated second device, and on a GPU."""
    if request.param in INSTRUCTION_SETS:
        use_kernels(monkeypatch, request.param)
        return "cpu"
    if request.param == "simulated":
        return request.getfixturevalue("simulated").NAME
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return "cuda"


@pytest.fixture
def simulated():
    """The simulated device's module, with `NAME`, and `waits` and `uploads` at zero."""
    if not CAN_SIMULATE:
        pytest.skip("needs a torch whose devices can be written in Python, and no GPU")
    simulated_device.waits.clear()
    simulated_device.uploads.clear()
    return simulated_device


@pytest.fixture
def interpreter(monkeypatch):
    """Runs the operators on CPU tensors through the Triton kernels, in Triton's interpreter."""
    if torch.cuda.is_available():
        pytest.skip("the kernels run on the GPU")
    monkeypatch.setattr(dispatch, "REQUESTED_BACKEND", "triton")


@pytest.fixture(params=INSTRUCTION_SETS)
def each_build(request, monkeypatch):
    use_kernels(monkeypatch, request.param)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def use_kernels(monkeypatch, name):
    """Replace the functions of the loaded build of the C++ kernels with another build's."""
    for function_name, function in vars(import_module(f"subpool_dgl._kernels_{name}")).items():
        if callable(function):
            monkeypatch.setattr(extension.kernels, function_name, function)


@pytest.fixture
def subpool(tmp_path, monkeypatch, capsys):
    """Runs the command beside a copy of the examples, and returns what it printed."""
    shutil.copytree(Path(__file__).parents[1] / "examples", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(arguments, *more, code=0):
        with pytest.raises(SystemExit) as ended:
            main([*arguments.split(), *map(str, more)])
        printed = capsys.readouterr()
        run.errors = printed.err
        assert ended.value.code == code, printed.err
        return printed.err if code else printed.out

    return run
