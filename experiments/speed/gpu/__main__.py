"""Runs the races on a GPU in one process, and prints one Markdown table."""

import argparse
from importlib import import_module

import torch
import triton

from ...pyg_patches import patch_pyg
from ..measure import HEADER, describe_machine

PARTS = ("pooling", "epochs", "accelerate", "transfer")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parts = parser.parse_args().parts
    patch_pyg()
    hardware = f"{torch.cuda.get_device_name()}, Triton {triton.__version__}; {describe_machine()}"
    print(hardware, HEADER, sep="\n\n", flush=True)
    for part in parts:
        torch.manual_seed(0)
        for row in import_module(f".{part}", __package__).measure_rows():
            print(row, flush=True)
        torch.cuda.empty_cache()
