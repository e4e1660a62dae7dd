"""Runs parts of the benchmark, each in a fresh process, and prints one Markdown table."""

import argparse
import multiprocessing

from .measure import HEADER, describe_machine, run_part

PARTS = (
    "walks",
    "khop",
    "pooling",
    "attention",
    "hubs",
    "epochs",
    "own_model",
    "seed",
    "arxiv",
    "auto",
    "reasons",
    "baselines",
    "scaling",
    "batches",
    "tables",
    "calls",
    "startup",
)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parts = parser.parse_args().parts
    print(describe_machine(), HEADER, sep="\n\n", flush=True)
    for part in parts:
        process = multiprocessing.get_context("spawn").Process(target=run_part, args=[part])
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(f"{part} failed")
