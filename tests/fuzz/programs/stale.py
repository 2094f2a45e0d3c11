"""Stale state: between calls, something that a function reads changes by one of many routes."""

from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp
from helpers.numpy_oracle import assert_same

import einloom as el
from fuzz import arrays

_CHANGES = 12


def check(case):
    door = case.pick(_check_jit, _check_jit, _check_jit, _check_model)
    return (door if find_spec("torch") else _check_jit)(case)


def _edit(case, array):
    """In place, to small whole numbers. Most edits keep the array's ends, and some its sum."""
    one, other = (tuple(case.rng.randrange(size) for size in array.shape) for _ in range(2))
    how = case.pick("element", "element", "exchange", "row", "sign", "all")
    case.note(f"  {how} at {one}")
    if how == "element":
        array[one] = (array[one] + 1) % 4
    elif how == "exchange":
        array[one], array[other] = array[other], array[one]
    elif how == "sign":
        array[one] *= -1
    else:
        part = array[one[:1]][...] if how == "row" and array.ndim > 1 else array
        part[...] = arrays.values(case, part.shape, array.dtype)


# NumPy and SciPy

FORMULAS = [
    *["x @ {w}", "({w} * {w}).sum(0) + x", "np.einsum('ij,jk', x, {w} + 1)", "x[:, {v} % n]"],
    *["x[:, {v} > 0]", "np.bincount(abs({v}))", "x[:, : abs({v}[0])]", "x + np.asarray({l})"],
    *["np.repeat(x, abs({v}), 1)", "x * {l}[1] + {k}", "x[:, {k} :]", "np.roll(x, {k}, 1)"],
    *["{S} @ x.T", "x @ {S}", "({S} @ {S}).toarray()", "({S} + {S}.T).toarray()", "{S}.sum(0)"],
    *["({S} * {w}).toarray()", "abs({S}).toarray()", "x @ {T}", "({T} * {w}).sum()"],
]
# How the function reaches a value: as an argument, a global, an attribute or an item.
PLACES = ["{}", "global_{}", "holder.{}", "table['{}']"]


def _edit_scipy(case, matrix):
    """Through its own arrays, so that its flags of order go stale."""
    how = case.pick("values", "indices", "rows", "item", "zeros")
    case.note(f"  {how}")
    if how == "item" or not matrix.nnz:
        matrix[tuple(case.data.integers(matrix.shape))] = 2
    elif how == "values":
        _edit(case, matrix.data)
    elif how == "indices":
        matrix.indices[case.rng.randrange(matrix.nnz)] = case.rng.randrange(matrix.shape[0])
    elif how == "rows":
        row = case.rng.randrange(1, matrix.shape[0])
        matrix.indptr[row] = matrix.indptr[row + case.pick(-1, 1)]
    else:
        matrix.data[::2] = 0
        matrix.eliminate_zeros()


def _edit_list(case, items):
    items[case.pick(1, case.rng.randrange(len(items)))] += 1


def _for_reference(value):
    """SciPy would trust its flags, and NumPy can't take a SparseTensor."""
    if sp.issparse(value):
        return sp.csr_array(value.toarray())
    return value.to_dense() if isinstance(value, el.SparseTensor) else value


def _check_jit(case):
    n, formula, kind = case.pick(3, 9, 40), case.pick(*FORMULAS), case.pick("csr", "csc")

    def square():
        return arrays.values(case, (n, n), "float64")

    kinds = {
        "x": (lambda: arrays.values(case, (5, n), "float64"), _edit),
        "w": (lambda: arrays.laid_out(case, square(), arrays.WRITEABLE_LAYOUTS), _edit),
        "v": (lambda: arrays.values(case, (n,), "int64"), _edit),
        "l": (lambda: arrays.values(case, (n,), "float64").tolist(), _edit_list),
        "k": (lambda: case.pick(0, 1, 2), None),
        "S": (lambda: sp.csr_array(arrays.thinned(case, square())).asformat(kind), _edit_scipy),
        "T": (lambda: el.convert(square() + 4, kind), lambda case, T: _edit(case, T.values)),
    }
    places = {name: case.pick(*PLACES).format(name) for name in kinds}
    used = [name for name in kinds if name == "x" or f"{{{name}}}" in formula]
    source = f"lambda {', '.join(used)}: {formula.format(**places)}"
    case.note(source)
    values = {name: kinds[name][0]() for name in used}
    ours, theirs = ({"np": np, "n": n, "holder": SimpleNamespace(), "table": {}} for _ in range(2))

    def call(function, scope, given):
        scope |= {f"global_{name}": value for name, value in given.items()}
        vars(scope["holder"]).update(given)
        scope["table"].update(given)
        return function(*given.values())

    fast, plain = el.jit(eval(source, ours), strict=True), eval(source, theirs)
    for _ in range(_CHANGES):
        want = call(plain, theirs, {name: _for_reference(each) for name, each in values.items()})
        assert_same(got := call(fast, ours, values), want)
        if isinstance(got, np.ndarray) and not np.may_share_memory(got, values["x"]):
            got[...] = -7  # a result that was kept for the next call would show
        make, edit = kinds[name := case.pick(*used)]
        case.note(f"change {name}")
        if edit and case.chance(0.8):
            edit(case, values[name])
        else:
            values[name] = make()
    return True


# PyTorch

ROUTES = [
    "edit(w.detach().numpy())",
    "edit(w.data.numpy())",
    "w.data.copy_(edited)",
    "w.copy_(edited)",
    "w.data = edited",
    "w.set_(edited)",
    "w.untyped_storage().copy_(edited.untyped_storage())",
    "w.untyped_storage().resize_(0); w.untyped_storage().resize_(w.nbytes); w.data.copy_(edited)",
    "w.share_memory_(); w.data.copy_(edited)",
    "w.grad = w - edited; torch.optim.SGD([w], 1, fused=True).step()",
    "torch._foreach_copy_([w.data], [edited])",
    "model.load_state_dict({name: edited}, strict=False)",
    "model.load_state_dict({name: edited}, strict=False, assign=True)",
]


def _model(case, nn):
    """And the shape of one input. Its arithmetic is exact on small whole numbers."""
    width, outputs = case.pick(8, 25, 70), case.pick(24, 33, 80)
    norm = nn.BatchNorm2d(outputs, eps=1)
    norm.running_var.fill_(3)
    return case.pick(
        (nn.Linear(width, outputs), (width,)),
        (nn.Sequential(nn.Linear(width, outputs), nn.ReLU(), nn.Linear(outputs, 9)), (3, width)),
        (nn.Sequential(nn.Conv2d(width, outputs, case.pick(1, 3)), norm), (width, 9, 9)),
        (nn.ConvTranspose1d(width, outputs, 4, 2), (width, 6)),
    )


def _check_model(case):
    import torch

    model, shape = _model(case, torch.nn)
    case.note(model.eval().requires_grad_(False))
    names = [name for name in model.state_dict() if name.endswith(("weight", "bias", "mean"))]
    for weight in map(model.state_dict().get, names):
        weight.copy_(torch.from_numpy(arrays.values(case, weight.shape, "float32")))
    torch.compiler.reset()
    fast = torch.compile(model, backend="einloom", options={"strict": True}, fullgraph=True)
    batches = case.pick([1], [4], [40], [4, 20])
    inputs = [torch.from_numpy(arrays.values(case, (n, *shape), "float32")) for n in batches]
    for _ in range(_CHANGES):
        x = case.pick(*inputs)
        assert_same(fast(x).numpy(), model(x).numpy())
        name, route = case.pick(*names, "input"), case.pick(*ROUTES)
        case.note(f"w is {name}: {route}")
        w = x if name == "input" else model.state_dict(keep_vars=True)[name]
        if "resize_" in route and (not w.untyped_storage().resizable() or w.is_shared()):
            continue
        _edit(case, copy := w.clone().numpy())
        scope = {"torch": torch, "model": model, "name": name, "w": w, "edited": torch.tensor(copy)}
        exec(route, scope | {"edit": lambda array: _edit(case, array)})
    return True
