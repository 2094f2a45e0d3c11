"""What this machine is, and the most that it can compute and read in a second."""

import ctypes
import platform
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from time import perf_counter

import llvmlite.binding as llvm
import numpy as np

from benchmarks.contenders import DISTRIBUTIONS

CHAINS = 12  # enough independent sums to hide an FMA's latency, and few enough for AVX2's registers
STEPS = 10_000_000


class Machine:
    def __init__(self, threads):
        self.threads = threads
        self.flops = self._fma_peak()
        self.bandwidth = self._read_bandwidth()

    def share(self, flops, traffic, seconds):
        """Of whichever limit is nearer. Data that fits in cache can pass 100% of memory's."""
        compute, memory = flops / self.flops, traffic / self.bandwidth
        return f"{max(compute, memory) / seconds:.0%} {'FMA' if compute > memory else 'memory'}"

    def describe(self, contenders):
        cpuinfo = Path("/proc/cpuinfo")
        model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
        versions = ", ".join(f"{name} {_version(name)}" for name in contenders)
        return (
            f"{model[1] if model else platform.machine()} ({llvm.get_host_cpu_name()}), "
            f"{self.threads} threads: {self.flops / 1e9:.0f} GFLOP/s in float32, "
            f"{self.bandwidth / 1e9:.0f} GB/s. Python {platform.python_version()}, {versions}."
        )

    def _best_time(self, work, parts):
        def once():
            start = perf_counter()
            list(pool.map(work, parts))
            return perf_counter() - start

        with ThreadPoolExecutor(self.threads) as pool:
            return min(once() for _ in range(8))

    def _read_bandwidth(self):
        data = np.ones((self.threads, 2**27 // self.threads), "int32")
        return data.nbytes / self._best_time(np.max, data)

    def _fma_peak(self):
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = llvm.get_host_cpu_features()
        lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
        target = llvm.Target.from_default_triple().create_target_machine(
            llvm.get_host_cpu_name(), features.flatten()
        )
        with llvm.create_mcjit_compiler(llvm.parse_assembly(_fma_loop(lanes)), target) as engine:
            engine.finalize_object()
            spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin"))
            sums = np.ones((self.threads, CHAINS, lanes), "float32")
            seconds = self._best_time(spin, [part.ctypes.data for part in sums])
        return 2 * sums.size * STEPS / seconds


def _fma_loop(lanes):
    vector = f"<{lanes} x float>"
    fma, half = f"{vector} @llvm.fmuladd.v{lanes}f32", f"{vector} splat (float 0.5)"

    def each(line):
        return "\n".join(line.replace("#", str(chain)) for chain in range(CHAINS))

    return f"""
        declare {fma}({vector}, {vector}, {vector})
        define void @spin(ptr %sums) {{
        entry:
          {each(f"%at# = getelementptr {vector}, ptr %sums, i64 #")}
          {each(f"%start# = load {vector}, ptr %at#, align 4")}
          br label %loop
        loop:
          %step = phi i64 [0, %entry], [%next, %loop]
          {each(f"%sum# = phi {vector} [%start#, %entry], [%new#, %loop]")}
          {each(f"%new# = call {fma}({vector} %sum#, {half}, {half})")}
          %next = add i64 %step, 1
          %done = icmp eq i64 %next, {STEPS}
          br i1 %done, label %exit, label %loop
        exit:
          {each(f"store {vector} %new#, ptr %at#, align 4")}
          ret void
        }}"""


def _version(contender):
    if contender == "mlir":
        return "22" if shutil.which("mlir-runner-22") else "(not installed)"
    if command := {"gcc": "gcc", "clang": "clang-22"}.get(contender):
        if not shutil.which(command):
            return "(not installed)"
        return subprocess.check_output([command, "-dumpversion"], text=True).strip()
    try:
        return metadata.version(DISTRIBUTIONS[contender])
    except metadata.PackageNotFoundError:
        return "(not installed)"
