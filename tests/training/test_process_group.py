"""Two real processes, on the loopback interface."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import subpool_dgl as sp

ROOT = Path(__file__).parents[2]
LOOPBACK = {
    **os.environ,
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": str(ROOT),
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def launch_ranks(arguments, folders):
    """A rank in each folder, as on machines that share no files."""
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": free_port(),
        "WORLD_SIZE": str(len(folders)),
    }
    ranks = [
        subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env={**LOOPBACK, **shared, "RANK": str(rank)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank, folder in enumerate(folders)
    ]
    try:
        ended = [(*rank.communicate(timeout=200), rank.returncode) for rank in ranks]
        # torch 2.10 prints a line of its own as the ranks connect.
        return [(re.sub(r"\[Gloo\] .*\n", "", printed), *rest) for printed, *rest in ended]
    finally:
        for rank in ranks:
            rank.kill()


def script(code, folders):
    start = "import os, torch, subpool_dgl as sp\nfrom tests.graphs import pair\n"
    return launch_ranks(["-c", start + textwrap.dedent(code)], folders)


@pytest.fixture
def machines(tmp_path):
    return [shutil.copytree(ROOT / "examples", tmp_path / name) for name in ("a", "b", "alone")]


def test_each_steps_gradient_is_one_processs_on_the_joined_batch(machines):
    code = """
        from subpool_dgl.ops import AdamW

        seen, step = [], AdamW.step
        gradients = lambda self: [1 * parameter.grad for parameter in self.parameters]
        AdamW.step = lambda self: (seen.append(gradients(self)), step(self))
        source = pair()[0]
        # The last batch has one label, and so leaves a rank with none.
        size = int(source.graph.ndata["train_mask"].sum()) - 1
        for backbone, size in (("gcn", 45), ("gat", size), ("sage", size)):
            settings = {"fanout": None, "max_pooled": None, "class_weight": [1, 4, 1, 2]}
            model = sp.SubgraphClassifier(backbone, batch_size=size, **settings)
            model.fit(source, epochs=2)
        torch.save([seen, model.history_["fit"].losses], "gradients.pt")
    """
    for _, errors, status in [*script(code, machines[:2]), *script(code, machines[2:])]:
        assert status == 0, errors
    first, second, single_process = (torch.load(folder / "gradients.pt") for folder in machines)
    assert len(single_process[0]) >= 16
    assert_close(first, second, rtol=0, atol=0)
    assert_close(first, single_process, rtol=1e-3, atol=1e-5)


def test_a_killed_rank_is_an_error_and_the_job_then_resumes(machines):
    code = """
        from subpool_dgl.training import checkpoints

        def watch(epoch, _):
            print(epoch)
            if os.environ["RANK"] == "1" and epoch == 4 and os.path.exists("kill"):
                os.kill(os.getpid(), 9)

        checkpoints.INTERVAL_SECONDS, (source, _) = 0, pair()
        for folder in ("state", None):
            model = sp.SubgraphClassifier(batch_size=64, dropout=0.2, checkpoint=folder)
            model.set_params(progress=watch).fit(source, epochs=6, validation=source)
            model.save(f"{folder}.model")
    """
    (machines[1] / "kill").touch()
    (_, errors, status), _ = script(code, machines[:2])
    assert status == 1 and "ConnectionError: another rank has ended" in errors
    (machines[1] / "kill").unlink()
    (epochs, errors, status), _ = script(code, machines[:2])
    assert status == 0, errors
    assert epochs.split()[0] in "45"
    models = [sp.load_model(machines[0] / f"{name}.model") for name in ("state", None)]
    assert_close(*(model.network_.state_dict() for model in models), rtol=0, atol=0)
    assert sorted(os.listdir(machines[1])) == sorted(os.listdir(machines[2]))


def test_ranks_with_other_labels_are_refused(machines):
    code = 'sp.SubgraphClassifier(batch_size=64).fit(pair(200 + int(os.environ["RANK"]))[0])'
    (_, _, status), (_, errors, _) = script(code, machines[:2])
    assert status == 1 and "rank 1 has other labels or settings than rank 0" in errors


TRANSFER = (
    "-m subpool_dgl transfer --source january --target february --target-train 0.5 --json r.json"
)


def test_only_the_first_rank_prints_and_writes(machines):
    files = "--save model --output p.csv --checkpoint state"
    command = f"{TRANSFER} --batch-size 200 --epochs 1 --hidden 8 --backbone sage {files}"
    (printed, errors, status), second = launch_ranks(command.split(), machines[:2])
    assert status == 0 and "Verdict" in printed, errors
    assert (second[0], second[2]) == ("", 0)
    made = set(os.listdir(machines[0])) - set(os.listdir(machines[2]))
    assert made == {"r.json", "model", "p.csv", "state"}
    assert sorted(os.listdir(machines[1])) == sorted(os.listdir(machines[2]))


def test_the_same_command_under_torchrun_gives_the_same_score(machines):
    command = f"{TRANSFER} --method sp++ --epochs 10 --finetune-epochs 10 --no-verdict"
    master = f"--master-addr 127.0.0.1 --master-port {free_port()}"
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 {master}"
    scores = []
    for launcher, folder in ((torchrun, machines[0]), ("", machines[2])):
        arguments = [sys.executable, *launcher.split(), *command.split()]
        done = subprocess.run(
            arguments, cwd=folder, env=LOOPBACK, capture_output=True, text=True, timeout=200
        )
        assert done.returncode == 0 and done.stdout.count("Scored on") == 1, done.stderr
        scores.append(json.loads((folder / "r.json").read_text())["mean"])
    assert scores[0] == pytest.approx(scores[1], abs=0.1)
