"""Long lists of numbers, and `goto` to a function's end: what generated C is made of."""

import numpy as np
import pytest
from helpers.c_callers import Caller

import einloom as el

WEIGHTS = np.arange(-20, 20) / 4
LISTED = ",\n".join(f"{x}f" if n % 2 else x.hex() for n, x in enumerate(WEIGHTS.tolist()))
SOURCE = f"""
static const float w[5][8] = {{{LISTED}}};
void layer(const float *x, float *y) {{
  const signed char steps[24] = {{{", ".join(map(str, range(-3, 17)))}, 0x7f,}};
  int counts[] = {{{"1, " * 20}}};
  for (int i = 0; i < 5; i++) {{
    y[i] = steps[i + 18] + counts[0]++;
    for (int k = 0; k < 8; k++) y[i] += w[i][k] * x[k];
  }}
}}
void rows(int m, int n, float *y) {{
  for (int i = 0; i < m; i++)
    for (int j = 0; j < n; j++) y[i] += ((const float *)w)[i * n + j];
}}
"""


def layer(x):
    return WEIGHTS.reshape(5, 8) @ x + np.array([15, 16, 127, 0, 0]) + np.arange(1, 6)


@pytest.mark.parametrize("run", [el.build, el.interpret])
def test_tables_are_constants(run):
    module = el.parse(SOURCE, "c")
    assert len(module["layer"].constants) == 3
    functions, x, y = run(module), np.arange(8, dtype="f"), np.zeros(5, "f")
    for _ in range(2):
        functions["layer"](x.reshape(2, 4), y)
        np.testing.assert_array_equal(y, layer(x))
    functions["rows"](5, 7, y := np.zeros(5, "f"))
    np.testing.assert_array_equal(y, WEIGHTS[:35].reshape(5, 7).sum(1))
    with pytest.raises(el.BoundsError):
        functions["rows"](5, 9, y)


def test_tables_are_exported(tmp_path):
    caller, x, y = Caller(tmp_path), np.arange(8, dtype="f"), np.zeros(5, "f")
    caller.export(el.parse(SOURCE, "c"))
    caller.call("layer", x, y)
    caller.run()
    np.testing.assert_array_equal(y, layer(x))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"const float v[39] = {{{LISTED}}};", "too many values"),
        (f"const float v[] = {{{LISTED}}}; *(float *)v = y[0]; y[1] = v[0];", "v is const"),
        (f"const float v[] = {{{LISTED}}}; z = 1;", r"z is not declared\n  <c>:40:9"),
    ],
)
def test_mistakes_near_a_table(body, message):
    with pytest.raises(el.ParseError, match=message):
        el.parse(f"void f(float *y) {{ {body} }}", "c")


def test_a_goto_to_the_end():
    search = el.build(
        el.parse(
            """
int search(int n, const int *a, int *log) {
  int status = -1;
  for (int i = 0; i < n; i++) {
    if (a[i] < 0) { int status = 9; goto done; }
    if (a[i] == 0) { status = i; goto found; }
  }
  log[0] = 1;
found:
  log[1] = 1;
done:
  return status;
}""",
            "c",
        )
    )
    for items, status, log in [([3, 4], -1, [1, 1]), ([3, 0, -1], 1, [0, 1]), ([-1], -1, [0, 0])]:
        assert search(len(items), np.array(items, "i"), seen := np.zeros(2, "i")) == status
        assert seen.tolist() == log
