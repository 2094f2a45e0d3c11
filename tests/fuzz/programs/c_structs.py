"""Random structs as variables and as arguments, against gcc.

gcc builds a caller that makes the struct from an array of numbers, so it alone knows the layout.
"""

import ctypes
import tempfile
from pathlib import Path

import numpy as np
from helpers.gcc_oracle import call_c, compile_c

import einloom as el

NUMBERS = {
    "char": "int8",
    "short": "int16",
    "unsigned": "uint32",
    "long": "int64",
    "double": "float64",
}
ROWS, WIDTH = 4, 6


def _members(case, nested):
    """Each is a name, a kind, and a type or the members of a struct."""
    kinds = ["number"] * 3 + ["array", "pointer"] + ["struct"] * nested
    chosen = [case.pick(*kinds) for _ in range(case.rng.randint(1, 4))] + ["number"]
    case.rng.shuffle(chosen)
    return [
        (f"m{n}", kind, _members(case, False) if kind == "struct" else case.pick(*NUMBERS))
        for n, kind in enumerate(chosen)
    ]


def _declared(case, members):
    def declaration(name, kind, type):
        if kind == "struct":
            return f"{_declared(case, type)} {name}"
        return {"array": f"{type} {name}[3]", "pointer": f"unsigned *{name}"}.get(
            kind, f"{type} {name}"
        )

    ends = [";"] * 9 + [" __attribute__((aligned(16)));"]
    return f"struct {{ {' '.join(declaration(*each) + case.pick(*ends) for each in members)} }}"


def _leaves(members, path=()):
    for name, kind, type in members:
        yield from (
            _leaves(type, (*path, name)) if kind == "struct" else [((*path, name), kind, type)]
        )


def _statement(case, leaves, is_plain):
    def leaf(*kinds):
        found = [(path, kind) for path, kind, _ in leaves if kind in kinds]
        path, kind = case.pick(*found)
        text = case.pick("p->", "p->", "a.", "b.", "q->") + ".".join(path)
        return text, text + "[i % 3]" * (kind != "number")

    x, y = (leaf("number", "array", "pointer")[1] for _ in range(2))
    value = f"((unsigned){y} + i) % 50"
    choices = [f"{x} = {value};"] * 3 + [f"y[i] += (unsigned){x};"] * 3
    choices += [
        "a = b;",
        "b = changed(a, i);",
        "exchange(&a, &b);",
        "q = i & 1 ? q : &a;",
        "q = &b;",
    ]
    if is_plain:
        choices += [
            "*p = changed(*q, i);",
            "both[i & 1] = a; b = both[0];",
            "memset(&b, 0, sizeof b);",
        ]
    if any(kind == "pointer" for _, kind, _ in leaves):
        choices += [f"{leaf('pointer')[0]} = {case.pick('y + i % 3', leaf('pointer')[0])};"] * 2
    text = case.pick(*choices)
    return case.pick(text, f"if ((unsigned){y} & 1) {{ {text} }}")


def _dict_of(leaves, rows):
    struct = {}
    for number, ((*outer, name), kind, type) in enumerate(leaves):
        owner = struct
        for each in outer:
            owner = owner.setdefault(each, {})
        values = np.arange(number, number + 3).astype(NUMBERS[type])
        owner[name] = {"array": values, "pointer": rows[number % ROWS]}.get(kind, values[0].item())
    return struct


def _caller(leaves):
    """It reports each number, and the first that each pointer leads to."""
    sets, gets = [], []
    for number, (path, kind, _) in enumerate(leaves):
        member = "s." + ".".join(path)
        if kind == "array":
            sets.append(f"for (int k = 0; k < 3; k++) {member}[k] = {number} + k;")
        else:
            sets.append(
                f"{member} = {f'rows + {number % ROWS * WIDTH}' if kind == 'pointer' else number};"
            )
        gets.append(f"seen[{number}] = {member}{'[1]' * (kind != 'number')};")
    return f"""void call(void (*function)(S *, int, unsigned *), int n, unsigned *rows, unsigned *y,
        double *seen) {{ S s; {" ".join(sets)} function(&s, n, y); {" ".join(gets)} }}"""


def _seen_in(struct, leaves):
    for path, kind, _ in leaves:
        value = struct
        for name in path:
            value = value[name]
        yield value if kind == "number" else value[1]


def check(case):
    members = _members(case, True)
    leaves = list(_leaves(members))
    is_plain = all(kind != "pointer" for _, kind, _ in leaves)
    first = ".".join(next(path for path, kind, _ in leaves if kind == "number"))
    body = "\n".join(_statement(case, leaves, is_plain) for _ in range(case.rng.randint(1, 5)))
    text = f"""#include <string.h>
        typedef {_declared(case, members)} S;
        static S changed(S s, int by) {{ s.{first} = by; return s; }}
        static void exchange(S *a, S *b) {{ S t = *a; *a = *b; *b = t; }}
        void f(S *p, int n, unsigned *y) {{
        S a = *p, b = changed(a, 1), *q = &a{", both[2] = {a, b}" * is_plain};
        for (int i = 0; i < n; i++) {{\n{body}\n}}
        y[0] += sizeof(S) + (unsigned)a.{first} + (unsigned)b.{first}; }}"""
    case.note(text)
    func, theirs = el.parse(text, "c")["f"], compile_c(text + _caller(leaves), "-w")
    start = case.data.integers(0, 50, (ROWS + 1, WIDTH), "uint32")
    count = case.pick(0, WIDTH, WIDTH)

    def from_c(function):
        memory, seen = start.copy(), np.zeros(len(leaves))
        call_c(theirs.call, function, count, memory, memory[-1], seen)
        return memory.tolist(), seen.tolist()

    if case.target == "native" and case.chance(0.7):
        with tempfile.TemporaryDirectory() as folder:
            el.build(func).export(path := Path(folder, "f.so"))
            got = from_c(ctypes.CDLL(str(path)).f)
    else:
        struct = _dict_of(leaves, memory := start.copy())
        case.pick(el.build, el.build, el.interpret)(func)(struct, count, memory[-1])
        got = memory.tolist(), list(_seen_in(struct, leaves))
    assert got == from_c(theirs.f), (got, from_c(theirs.f))
