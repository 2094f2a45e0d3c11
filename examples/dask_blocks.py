"""A jitted kernel over an array that no one machine holds: python examples/dask_blocks.py [ADDRESS]

ADDRESS is a Dask scheduler's. Without one, it starts a cluster on this machine.
"""

import sys
from collections import Counter

import dask.array as da
import numpy as np
from distributed import Client

import einloom as el


@el.jit
def nearest(points, centres):
    return ((points[:, None, :] - centres) ** 2).sum(axis=2).argmin(axis=1)


def share_cores(client):
    """The tasks that a machine runs at once divide its cores, so none waits for another's."""
    tasks = client.nthreads()
    hosts = {address: address.rpartition(":")[0] for address in tasks}
    at_once = Counter()
    for address, count in tasks.items():
        at_once[hosts[address]] += count
    for address, cores in client.run(usable_cores).items():
        threads = max(cores // at_once[hosts[address]], 1)
        client.run(el.set_num_threads, threads, workers=[address])


def usable_cores():
    from dask.system import CPU_COUNT

    return CPU_COUNT


def labels(points, centres):
    """Each worker compiles the kernel for its first block, and keeps it for the others."""
    # With `meta`, Dask doesn't call the kernel on empty arrays to learn the result's type.
    return da.map_blocks(nearest, points, centres=centres, drop_axis=1, meta=np.empty(0, np.intp))


def main(address=None):
    local = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with Client(address) if address else Client(**local) as client:
        share_cores(client)
        points = da.random.default_rng(0).random((2_000_000, 16), chunks=(100_000, 16))
        centres = np.random.default_rng(1).random((8, 16))
        sizes = da.bincount(labels(points, centres), minlength=len(centres)).compute()
    print("cluster sizes:", sizes)


if __name__ == "__main__":
    main(*sys.argv[1:2])
