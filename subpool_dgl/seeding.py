"""Random streams that follow a seed, and leave the caller's alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seed_generators(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's generators inside the block, and leave the caller's state as it was."""
    generators = get_generators(device)
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(seed)
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def get_generators(device: torch.device) -> list[torch.Generator]:
    """Return the generators that work on `device` draws from."""
    gpus = [device.index] if device.type == "cuda" else []
    return [torch.default_generator, *(torch.cuda.default_generators[i] for i in gpus)]
