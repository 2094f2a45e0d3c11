"""Arguments that are structs, `void *` or workspaces: from Python, and from C once exported."""

import ctypes

import numpy as np
import pytest
from helpers.gcc_oracle import call_c, compile_c

import einloom as el

LAYERS = """
#include <stdint.h>
typedef struct { char kind; int rows, columns; float bias[2]; } Shape;
typedef struct { float scale; } Options;
typedef struct Layer {
  Shape shape; const float *weights; float *cache, *latest; long calls; Options *options;
  void (*unused)(void);
} Layer;
static float *slot(Layer *layer, int at) { return layer->cache + at * layer->shape.rows; }
float *apply(Layer *layer, const void *input, int at) {
  const Shape *s = &layer->shape;
  layer->latest = slot(layer, at);
  for (int i = 0; i < s->rows; i++) {
    float sum = s->bias[i & 1];
    for (int k = 0; k < s->columns; k++)
      sum += layer->weights[i * s->columns + k] * ((const float *)input)[k];
    layer->latest[i] = layer->options ? sum * layer->options->scale : sum;
  }
  return layer->calls++ ? layer->latest + 1 : 0;
}
void stage(uint8_t *workspace, int *y) {
  for (int i = 0; i < 8; i++) ((int16_t *)workspace)[i] = y[i] * 3;
  for (int i = 0; i < 8; i++) ((int32_t *)(workspace + 16))[i] = ((int16_t *)workspace)[7 - i];
  for (int i = 0; i < 8; i++) y[i] = ((int32_t *)(workspace + 16))[i];
}
"""


class Shape(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_char),
        *[(name, ctypes.c_int) for name in ("rows", "columns")],
        ("bias", ctypes.c_float * 2),
    )


class Layer(ctypes.Structure):
    _fields_ = (
        ("shape", Shape),
        *[(name, ctypes.c_void_p) for name in ("weights", "cache", "latest")],
        ("calls", ctypes.c_long),
        *[(name, ctypes.c_void_p) for name in ("options", "unused")],
    )


@pytest.fixture(scope="module")
def layers():
    return el.build(el.parse(LAYERS, "c"))


def a_layer(**changes):
    weights = np.arange(12, dtype="float32")
    shape = {"rows": 3, "columns": 4, "bias": [1, 2]}
    members = {"weights": weights, "cache": np.zeros(6, "float32"), "calls": 0, "options": None}
    return {"shape": shape, **members, **changes}


@pytest.mark.parametrize("interprets", [False, True])
def test_a_dict_is_changed_as_its_struct_is(layers, interprets):
    apply = (el.interpret(el.parse(LAYERS, "c")) if interprets else layers)["apply"]
    layer, x = a_layer(), np.ones(4, "float32")
    assert apply(layer, x, 0) is None
    layer["options"] = {"scale": 2}
    result = apply(layer, x.view("uint8"), 1)
    assert layer["cache"].tolist() == [7, 24, 39, 14, 48, 78]
    assert (layer["calls"], layer["latest"].tolist(), result.tolist()) == (
        2,
        [14, 48, 78],
        [48, 78],
    )
    assert np.shares_memory(result, layer["cache"])


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (a_layer(shape={"rows": 3}), "layer.shape has no member 'columns'|'bias'"),
        (a_layer(shape=None), "layer.shape is a struct, so it takes a dict, not None"),
        (a_layer(calls=0.5), "layer.calls must be a scalar of type int64"),
        (a_layer(weights=np.zeros(12)), "weights must have dtype float32"),
        (a_layer(weights=np.zeros(11, "float32")), "weights has too few elements"),
        (np.zeros(3), "layer is a struct"),
    ],
)
def test_a_wrong_struct_is_named_and_left_alone(layers, layer, message):
    with pytest.raises(el.ArgumentError, match=message):
        layers["apply"](layer, np.ones(4, "float32"), 0)
    assert not isinstance(layer, dict) or (not layer["cache"].any() and "latest" not in layer)


def test_a_void_pointer_takes_only_the_type_that_it_is_used_as(layers):
    with pytest.raises(el.ArgumentError, match="input must have dtype uint8 or float32"):
        layers["apply"](a_layer(), np.ones(4), 0)


def test_a_workspace_is_left_as_gcc_leaves_it(layers):
    got, want = ([np.full(50, 7, "uint8"), np.arange(8, dtype="int32")] for _ in range(2))
    layers["stage"](*got)
    call_c(compile_c(LAYERS).stage, *want)
    assert [each.tolist() for each in got] == [each.tolist() for each in want]
    for wrong, message in ((got[0][:47], "too few"), (got[0][2:], "aligned to 4")):
        with pytest.raises(el.ArgumentError, match=message):
            layers["stage"](wrong, got[1])


def test_an_export_takes_the_struct_itself(layers, tmp_path):
    layers.export(tmp_path / "layers.so")
    ours, theirs = ctypes.CDLL(str(tmp_path / "layers.so")), compile_c(LAYERS)
    theirs.apply.restype = ctypes.c_void_p
    weights, x, scale = (np.arange(2, n + 2, dtype="float32") for n in (12, 4, 1))

    def outcome(is_ours):
        cache, seen = np.zeros(6, "float32"), []
        layer = Layer(Shape(b"d", 3, 4, (1, 2)), weights.ctypes.data, start := cache.ctypes.data)
        for at, layer.options in enumerate((None, scale.ctypes.data)):
            args, result = (ctypes.byref(layer), x, at), ctypes.c_void_p(1)
            if is_ours:
                assert call_c(ours.apply, *args, ctypes.byref(result)) == 0
            else:
                result.value = call_c(theirs.apply, *args)
            seen += [layer.calls, layer.latest - start, result.value and result.value - start]
        return cache.tolist(), seen

    assert outcome(True) == outcome(False)
    status = call_c(ours.stage, np.zeros(50, "uint8")[1:], np.zeros(8, "int32"))
    header = (tmp_path / "layers.h").read_text()
    assert f"{status}  workspace is not aligned to 4 bytes" in header
    compile_c(header, "-Werror")


def test_an_array_of_structs_is_a_structured_array_or_a_list_of_dicts():
    text = """typedef struct { char tag; double mass; float at[2]; } Body;
    void f(int n, Body *all) { for (int i = 0; i < n; i++) all[i].at[1] += all[i].mass; }"""
    f = el.build(el.parse(text, "c"))
    body = np.dtype([("tag", "i1"), ("mass", "f8"), ("at", "f4", 2)], align=True)
    f(2, array := np.array([(1, 2, (3, 4)), (5, 6, (7, 8))], body))
    f(2, listed := [{"tag": 0, "mass": m, "at": [1, 2]} for m in (10, 20)])
    assert array["at"].tolist() == [[3, 6], [7, 14]]
    assert [each["at"] for each in listed] == [[1, 12], [1, 22]]
    with pytest.raises(el.ArgumentError, match="too few"):
        f(3, array)


@pytest.mark.parametrize("in_one_array", [False, True])
def test_an_array_of_structs_with_pointers(in_one_array, tmp_path):
    text = """typedef struct { int times; const int *in; int *out; } Job;
    void f(int n, int m, Job *jobs) {
      for (Job *job = jobs; job < jobs + n; job++)
        for (int i = 0; i < m; i++) job->out[i] += job->times * job->in[i];
    }"""
    f, table = el.build(el.parse(text, "c")), np.arange(15, dtype="int32").reshape(3, 5)
    rows = [row[:2] if in_one_array else row[:2].copy() for row in table]
    jobs = [{"times": n, "in": row, "out": np.ones(2, "int32")} for n, row in enumerate(rows)]
    f(3, 2, jobs)
    assert [job["out"].tolist() for job in jobs] == [[1, 1], [6, 7], [21, 23]]
    with pytest.raises(el.Error, match="jobs_"):
        f(4, 2, jobs)
    with pytest.raises(el.ArgumentError, match="overlaps"):
        f(2, 2, [jobs[0], jobs[0]])
    with pytest.raises(el.Error, match="jobs is an array of structs with pointers"):
        f.export(tmp_path / "f.o")


def test_one_struct_given_twice_shares_its_members():
    text = """struct Count { int n; };
    int f(void *a, struct Count *b) { ((struct Count *)a)->n += 2; return b->n; }"""
    f = el.build(el.parse(text, "c"))
    assert (f(count := {"n": 1}, count), count, f({"n": 1}, {"n": 7})) == (3, {"n": 3}, 7)


def test_a_pointer_moves_by_what_it_points_to():
    text = """
    typedef struct { int key; } Node;
    void walk(int n, int *y) {
      Node a = {1}, b = {4}, *q = &a;
      for (int i = 0; i < n; i++) {
        if (q->key & 1) q = &b;
        q = i % 3 ? q : &a;
        y[i] = q->key++;
      }
    }"""
    got, want = np.zeros((2, 9), "i4")
    el.build(el.parse(text, "c"))(9, got)
    compile_c(text).walk(9, ctypes.c_void_p(want.ctypes.data))
    np.testing.assert_array_equal(got, want)


def test_a_member_that_a_test_reads_and_its_branch_redirects():
    text = """typedef struct { int *at; } Cursor;
    void f(int *x, int *y, int n) {
        Cursor c; c.at = x;
        for (int i = 0; i < n; i++) { if (c.at[i] & 1) c.at = y; c.at[i] += 10; }
    }"""
    x, y = np.array([0, 2, 3, 4], "int32"), np.zeros(4, "int32")
    el.build(el.parse(text, "c"))(x, y, 4)
    assert (x.tolist(), y.tolist()) == ([10, 12, 3, 4], [0, 0, 10, 10])


def test_a_nest_may_write_one_end_of_a_stretch_and_read_past_the_other():
    text = """void f(unsigned char *bytes) {
        for (int i = 0; i < 18; i++) ((short *)bytes)[i] = i;
        for (int i = 0; i < 6; i++) ((short *)bytes)[i] += ((short *)(bytes + 32))[i];
    }"""
    call_c(compile_c(text)["f"], want := np.arange(64, dtype="u1"))
    el.build(el.parse(text, "c"))["f"](got := np.arange(64, dtype="u1"))
    np.testing.assert_array_equal(got, want)
