"""Runs units in local processes or on a Dask cluster. Each gives outcomes as they come."""

import multiprocessing
import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

import torch
lazy import distributed
lazy from dask.system import CPU_COUNT

from ..errors import InputError
from .loader import Loader
from .units import Outcome, Unit, describe_error

# Torch's random generator belongs to the process, so two units at once would disturb each other.
_unit_lock = threading.Lock()


def run_in_processes(units: Sequence[Unit], jobs: int) -> Iterator[Outcome]:
    """Each worker has a pool of its own, so that one which is killed takes no other with it."""
    thread_count, pools = max(1, torch.get_num_threads() // jobs), {}
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)

    def run(unit: Unit) -> list[Outcome]:
        thread_id = threading.get_ident()
        if thread_id not in pools:
            pools[thread_id] = ProcessPoolExecutor(1, context, _exit_with_parent, (receiver,))
        try:
            return pools[thread_id].submit(_run_unit, unit, thread_count).result()
        except BrokenProcessPool:
            pools.pop(thread_id).shutdown()
            return unit.create_failures("its worker was killed, perhaps for lack of memory")

    dispatchers = ThreadPoolExecutor(jobs)
    try:
        for future in as_completed([dispatchers.submit(run, unit) for unit in units]):
            yield from future.result()
    finally:
        dispatchers.shutdown(wait=False, cancel_futures=True)
        sender.close()
        dispatchers.shutdown()
        for pool in pools.values():
            pool.shutdown()


def run_on_cluster(units: Sequence[Unit], address: str) -> Iterator[Outcome]:
    if find_spec("distributed") is None:
        raise InputError('--scheduler needs Dask: pip install "dask[distributed]"')
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        worker_counts = _count_workers_by_host(client)
        # Workers need not see the results folder: their records come back here.
        pending = {
            client.submit(
                _run_on_dask,
                replace(unit, records=None),
                worker_counts,
                pure=False,
                priority=-index,
            ): unit
            for index, unit in enumerate(units)
        }
        for future in distributed.as_completed(list(pending), loop=client.loop):
            unit = pending.pop(future)
            try:
                outcomes = future.result()
            except Exception as error:
                outcomes = unit.create_failures(describe_error(error))
            # A result that the cluster still holds is computed again if its worker dies.
            future.release()
            yield from outcomes


def _run_unit(unit: Unit, thread_count: int) -> list[Outcome]:
    with _unit_lock:
        torch.set_num_threads(thread_count)
        return list(unit.run(_get_loader(unit.invocation, unit.offline)))


@lru_cache(1)
def _get_loader(invocation: str, offline: bool) -> Loader:
    """A worker keeps its graphs from unit to unit, but must not serve them to the next grid."""
    return Loader(offline)


def _run_on_dask(unit: Unit, initial_counts: Counter[str]) -> list[Outcome]:
    """Run `unit` on the worker's threads, but on at most its fraction of the host's cores."""
    worker = distributed.get_worker()
    # One that is missing now may only be restarting.
    worker_counts = initial_counts | _count_workers_by_host(distributed.get_client())
    core_count = CPU_COUNT // max(1, worker_counts[urlsplit(worker.address).hostname or ""])
    return _run_unit(unit, max(1, min(worker.state.nthreads, core_count)))


def _count_workers_by_host(client: Any) -> Counter[str]:
    return Counter(urlsplit(address).hostname or "" for address in client.nthreads())


def _exit_with_parent(receiver: Any) -> None:
    """Exit once the parent closes the pipe, which also happens when it is killed."""

    def wait_for_parent() -> None:
        receiver.poll(None)
        os._exit(0)

    threading.Thread(target=wait_for_parent, daemon=True).start()
