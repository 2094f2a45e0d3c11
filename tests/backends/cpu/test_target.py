import os
import sys

import pytest
from helpers.flat_functions import run_python

import einloom as el
from einloom import ir
from einloom.backends.cpu import system
from einloom.backends.cpu.cpus import Caches
from einloom.backends.cpu.system import cache_sizes, usable_cores
from einloom.backends.cpu.target import host, resolve
from einloom.storage import cgroups


@pytest.mark.parametrize(
    ("name", "lanes", "registers", "has_masks", "cheap_masks"),
    [
        ("x86-64", 4, 16, False, False),
        ("haswell", 8, 16, True, False),
        ("skylake-avx512", 16, 32, True, True),
        ("neoverse-n1", 4, 32, False, False),
    ],
)
def test_vectors(name, lanes, registers, has_masks, cheap_masks):
    target = resolve(name)
    assert (target.lanes(ir.FLOAT32), target.vector_registers) == (lanes, registers)
    assert (target.has_masks, target.cheap_masks) == (has_masks, cheap_masks)


def test_what_one_cpu_lacks_of_another():
    assert resolve("znver4").lacks(resolve("haswell")) == host().lacks(host()) == []
    assert resolve("haswell").lacks(resolve("znver3")) == ["sse4a"]
    assert resolve("apple-m1").lacks(resolve("haswell")) == ["the x86_64 instruction set"]


def test_the_environment_says_what_native_means(monkeypatch):
    monkeypatch.setenv("EINLOOM_TARGET", "haswell")
    assert (resolve().name, resolve("znver4").name) == ("haswell", "znver4")
    monkeypatch.setenv("EINLOOM_TARGET", "native")
    assert resolve() is host()
    monkeypatch.setenv("EINLOOM_TARGET", "hasswell")
    with pytest.raises(el.ArgumentError, match=r"'hasswell' in EINLOOM_TARGET.* haswell"):
        resolve()


@pytest.mark.parametrize("spec", ["", "cuda", "Haswell", None, 3])
def test_unknown_targets(spec):
    with pytest.raises(el.ArgumentError, match="native"):
        resolve(spec)


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def test_cache_sizes(tmp_path):
    listed = [
        ("Data", 1, "48K"),
        ("Instruction", 1, "32K"),
        ("Unified", 2, "2M"),
        ("Unified", 3, ""),
    ]
    for entry, values in enumerate(listed):
        write(tmp_path / f"index{entry}", dict(zip(("type", "level", "size"), values, strict=True)))
    assert cache_sizes(Caches(1, 2, 3), tmp_path) == (48 << 10, 2 << 20, 3)


def process_in(root, membership, mounts, files):
    """A stand-in for /proc/self, whose control groups are mounted under `root`."""
    table = [f"9 1 0:2 {top} {root}/{at} rw shared:4 - {system}" for top, at, system in mounts]
    table.append("8 1 8:1 / / rw - ext4 /dev/sda rw")
    write(root, {"self/cgroup": membership, "self/mountinfo": "\n".join(table), **files})
    return root / "self"


UNIFIED = [("/", "fs", "cgroup2 cgroup2 rw")]
SEPARATE = [
    ("/pod", "cpu,cpuacct", "cgroup cgroup rw,cpu,cpuacct"),
    ("/pod", "memory", "cgroup cgroup rw,memory"),
]


@pytest.mark.parametrize(
    ("membership", "mounts", "files", "quotas", "limits"),
    [
        ("0::/", [], {}, [], []),
        ("0::/", UNIFIED, {"fs/cpu.max": "150000 100000", "fs/memory.max": 70}, [1.5], [70]),
        (
            "0::/a/b c/d",
            UNIFIED,
            {
                "fs/a/cpu.max": "400000 100000",
                "fs/a/memory.max": 90,
                "fs/a/b c/cpu.max": "max 100000",
                "fs/a/b c/memory.max": "max",
                "fs/a/b c/d/memory.max": 50,
                "fs/other/memory.max": 1,
            },
            [4],
            [90, 50],
        ),
        (
            "4:memory:/pod/big\n3:cpu,cpuacct:/pod/slow",
            SEPARATE,
            {
                "cpu,cpuacct/cpu.cfs_quota_us": -1,
                "cpu,cpuacct/cpu.cfs_period_us": 100,
                "cpu,cpuacct/slow/cpu.cfs_quota_us": 50,
                "cpu,cpuacct/slow/cpu.cfs_period_us": 100,
                "memory/big/memory.limit_in_bytes": 80,
                "memory/slow/memory.limit_in_bytes": 1,
            },
            [0.5],
            [80],
        ),
    ],
)
def test_control_groups(tmp_path, membership, mounts, files, quotas, limits):
    process = process_in(tmp_path, membership, mounts, files)
    assert list(cgroups.cpu_quotas(process)) == quotas
    assert list(cgroups.memory_limits(process)) == limits


def test_a_temporary_is_held_to_the_control_groups_limit():
    code = """
from einloom.storage import cgroups
cgroups.memory_limits = lambda: [1 << 40, 30 << 20]
f = el.jit(lambda x: (lambda t: (t * t[::-1, ::-1]).max())(np.add.outer(x, x).cumsum(0)))
for n in 1024, 1100, 2040, 1200:
    try:
        print(f(np.ones(n)) == 4 * (n // 2) * (n // 2 + 1))
    except MemoryError:
        print("refused")
"""
    assert run_python(code).split() == ["True", "True", "refused", "True"]


@pytest.mark.parametrize(
    ("vector", "found"),
    [
        ({16: 0x887, 26: 0}, []),  # Cortex-A72
        ({16: 0x10119FFF, 26: 0}, ["fullfp16", "dotprod"]),  # Neoverse N1
        ({16: 0xDFFFFFFF, 26: 0x1F201}, ["fullfp16", "dotprod", "i8mm", "bf16"]),  # Neoverse V1
    ],
)
def test_arms_features_come_from_the_system(monkeypatch, vector, found):
    described = ["generic", "aarch64-unknown-linux-gnu", "+neon,+fp-armv8"]
    monkeypatch.setattr("einloom.backends.cpu.runtime.processor.described", lambda: described)
    monkeypatch.setattr("einloom.backends.cpu.system._auxiliary", vector.get)
    target = host.__wrapped__()
    assert target.features.split(",") == [f"+{name}" for name in ["neon", "fp-armv8", *found]]
    assert bool(target.dot_instructions) == bool(found)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the vector")
def test_the_auxiliary_vector_is_read():
    assert system._auxiliary(6) == os.sysconf("SC_PAGE_SIZE")


def test_cores_follow_the_tighter_of_affinity_and_quota(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 2, 4, 6}, raising=False)
    for quotas, cores in [([], 4), ([9], 4), ([3, 1.5], 2), ([0.1], 1)]:
        monkeypatch.setattr("einloom.storage.cgroups.cpu_quotas", quotas.copy)
        assert usable_cores() == cores
