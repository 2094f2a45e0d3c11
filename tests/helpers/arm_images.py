"""Runs an object for Arm under an emulator, as our loader lays it out, far from what it calls."""

import shutil
import subprocess

from einloom.backends.cpu.runtime import loader

_HOST_PROGRAM = r"""
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
long outside = 99;
long given(long n) { return -n; }
int main(int count, char **words) {
  pthread_attr_t usual;  // as on macOS
  pthread_attr_init(&usual);
  pthread_attr_setstacksize(&usual, 512 << 10);
  pthread_setattr_default_np(&usual);
  char *base = (char *)atol(words[1]);
  if (mmap(base, 1 << 20, 7, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != base) return 1;
  if (!fread(base, 1, 1 << 20, stdin)) return 1;
  __builtin___clear_cache(base, base + (1 << 20));
  for (long n = 0; n < 8; n++) printf("%.17g ", ((double (*)(long))(base + atol(words[2])))(n));
}
"""


def has_arm_tools():
    return all(map(shutil.which, ["aarch64-linux-gnu-gcc", "qemu-aarch64"]))


def _output(*command, given=None):
    return subprocess.run(command, input=given, capture_output=True, check=True, timeout=120).stdout


def printed_by(code, folder):
    """What its `double probe(long)` gives for 0 to 7."""
    object, program, base = loader.read(code), folder / "host", 0x30_0000_0000
    needed = [f"-u{each.name}" for each in object.symbols if each.name and not each.section]
    compiler = ("aarch64-linux-gnu-gcc", "-static", "-xc", "-", *needed, "-lm", "-o", program)
    _output(*compiler, given=_HOST_PROGRAM.encode())
    rows = map(str.split, _output("aarch64-linux-gnu-nm", program).decode().splitlines())
    addresses = {row[2]: int(row[0], 16) for row in rows if len(row) == 3}
    image = loader.Image(object, 1 << 16)
    image.write(memory := bytearray(image.size), base, addresses.__getitem__)
    places = str(base), str(image.exports()["probe"])
    return list(map(float, _output("qemu-aarch64", program, *places, given=bytes(memory)).split()))
