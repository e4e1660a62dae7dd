import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The least shared memory per block among the GPUs with each architecture's instructions.
MAX_SHARED_BYTES = {80: 99 * 1024, 90: 227 * 1024}


@pytest.mark.parametrize("architecture", MAX_SHARED_BYTES)
def test_every_kernel_compiles(architecture):
    command = [sys.executable, "-m", "tests.ops.compile_kernels", str(architecture)]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    process = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    shared_bytes = json.loads(process.stdout)
    assert shared_bytes.keys() == {
        f"subpool_dgl.ops.cuda.{path.stem}.{name}"
        for path in ROOT.glob("subpool_dgl/ops/cuda/*.py")
        for name in re.findall(r"@triton.jit.*\ndef (\w+_kernel)\(", path.read_text())
    }
    assert max(shared_bytes.values()) <= MAX_SHARED_BYTES[architecture], shared_bytes
