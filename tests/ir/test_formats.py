import pytest

import einloom as el
from einloom import ir


@pytest.mark.parametrize(
    "name,levels,order",
    [
        ("csr", ("dense", "compressed"), (0, 1)),
        ("csc", ("dense", "compressed"), (1, 0)),
        ("dcsr", ("compressed", "compressed"), (0, 1)),
        ("dcsc", ("compressed", "compressed"), (1, 0)),
        ("coo", ("compressed", "singleton", "singleton"), (0, 1, 2)),
        ("csf", ("compressed",) * 3, (0, 1, 2)),
        ("dense", ("dense",), (0,)),
    ],
)
def test_names(name, levels, order):
    format = el.Format(list(levels), list(order))
    assert ir.as_format(name, len(levels)) == format and format.name == name
    assert eval(repr(format), {"Format": el.Format}) == format


def test_a_level_above_a_singleton_repeats_its_coordinates():
    tree = el.Format(("compressed", "singleton", "compressed")).tree
    assert [level.unique for level in tree] == [False, True, True]


def test_a_blocked_path_goes_through_the_grid_and_then_the_block():
    format = el.Format(("dense", "compressed"), (1, 0), block=(2, 3))
    tensor = ir.Tensor("B", ir.FLOAT32, (ir.as_index(8), ir.as_index(15)), format)
    assert list(map(ir.constant, tensor.level_extents)) == [5, 4, 2, 3]
    assert list(map(ir.constant, tensor.path(tensor[7, 5].indices))) == [1, 3, 1, 2]


@pytest.mark.parametrize(
    "mistake,message",
    [
        (lambda: el.Format("csr"), "sequence of level kinds"),
        (lambda: el.Format(("dense", "sparse")), "unknown level 'sparse'"),
        (lambda: el.Format(("dense", "singleton")), "singleton level must follow"),
        (lambda: el.Format(("dense", "dense"), (0, 0)), "not a permutation"),
        (lambda: el.Format(("dense",), (0.5,)), "integers"),
        (lambda: el.Format(("compressed",), crd_bits=12), "12 bits"),
        (lambda: el.Format(("dense", "compressed"), block=(2, 0)), "positive extents"),
        (lambda: ir.as_format(el.Format(("dense",)), 2), "1 levels, for 2 dimensions"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(el.ArgumentError, match=message):
        mistake()
