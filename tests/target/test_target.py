import pytest

import einloom as el
from einloom import ir
from einloom.target import host, resolve, usable_cores
from einloom.target.cpus import Caches
from einloom.target.system import cache_sizes, cgroup_quotas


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
    assert (resolve().cpu, resolve("znver4").cpu) == ("haswell", "znver4")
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


@pytest.mark.parametrize(
    ("files", "quotas"),
    [
        ({}, []),
        ({"self": "0::/", "cpu.max": "150000 100000"}, [1.5]),
        ({"self": "0::/a/b", "a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, [4]),
        ({"self": "3:cpu:/a", "cpu/a/cpu.cfs_quota_us": 50, "cpu/a/cpu.cfs_period_us": 100}, [0.5]),
        ({"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, []),
    ],
)
def test_cgroup_quotas(tmp_path, files, quotas):
    write(tmp_path, files)
    assert list(cgroup_quotas(tmp_path, tmp_path / "self")) == quotas


def test_cores_follow_the_tighter_of_affinity_and_quota(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 2, 4, 6}, raising=False)
    for quotas, cores in [([], 4), ([9], 4), ([3, 1.5], 2), ([0.1], 1)]:
        monkeypatch.setattr("einloom.target.system.cgroup_quotas", quotas.copy)
        assert usable_cores() == cores
