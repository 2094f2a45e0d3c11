"""A name from a user's program is only ever a name, in whatever language we write."""

import shutil
import subprocess

import numpy as np
import pytest

import einloom as el

NAMES = [
    'a"\n}\ndefine void @smuggled() {\nunreachable\n} ; \\',
    "*/ int smuggled; /*\n#error smuggled\n??/",
    '"""\nsmuggled = 1 / 0\n',
    "einloom_launch",
    "llvm.trap",
    "free",
    "while",
    "int64_t",
    "NAN",
    "0",
    "%arg0",
    "\x00\x01\u2028é",
]


def from_mlir(name):
    quoted = "".join(f"\\{byte:02X}" for byte in name.encode())
    text = f"""func.func @"{quoted}"(%x: tensor<4xf64>) -> tensor<4xf64> {{
      %y = arith.addf %x, %x : tensor<4xf64> loc("{quoted}":1:1)
      return %y : tensor<4xf64>
    }}"""
    return el.parse(text, "mlir")


def from_te(name):
    A = el.te.placeholder((4,), "float64", name=name)
    B = el.te.compute((4,), lambda i: A[i] * 2, name=name)
    return el.Module({name: el.te.create_prim_func([A, B]).with_attr("global_symbol", name)})


def from_jit(name):
    def double(arrays):
        return arrays[name] * 2

    double.__name__ = name
    double.__code__ = double.__code__.replace(co_filename=name.replace("\0", ""))
    assert el.jit(double)({name: np.ones(4)})[0] == 2
    return el.jit(double).trace({name: np.ones(4)})


def doubled(module):
    (func,) = module.values()
    x, y = np.ones(4), np.zeros(4)
    result = el.build(module)(*(x, y)[: len(func.params)])
    return set(y if result is None else result) == {2}


@pytest.mark.parametrize("door", [from_mlir, from_te, from_jit])
def test_names_are_inert(door, exhaustive):
    for name in NAMES if exhaustive else ["".join(NAMES[:3]) + NAMES[-1], *NAMES[5:7]]:
        module = door(name)
        exe = el.build(module)
        assert doubled(module) and "@smuggled" not in exe.source("llvm"), name
        assert doubled(el.parse(module.mlir(), "mlir")), name
        assert doubled(el.parse(module.script(), "script")), name
        if compiler := shutil.which("gcc"):
            source = exe.source("c") + "\ndouble smuggled;\n"
            flags = ["-std=c11", "-Werror", "-fsyntax-only", "-xc", "-"]
            done = subprocess.run([compiler, *flags], input=source.encode(), capture_output=True)
            assert done.returncode == 0, (name, done.stderr)


@pytest.mark.parametrize("word", ["call_extern", "call_llvm_intrin"])
@pytest.mark.parametrize("name", [NAMES[0], "llvm.fabs.f64(double 0.0)\nunreachable\n;", "a b"])
def test_the_name_of_a_callee_is_checked(word, name):
    text = f"""
@T.prim_func
def f(x: T.Buffer((4,), "float64")):
    x[0] = T.{word}("float64", {name!r}, x[1])
"""
    with pytest.raises(el.Error):
        el.build(el.parse(text, "script"), target="neoverse-n1").source("llvm")
