"""Linear systems, inverses and determinants of stacks of matrices, of one inexact type."""

from collections.abc import Sequence
from typing import NamedTuple

from einloom import ir
from einloom.ir import prim
from einloom.ir.formula import Datum, call, formula
from einloom.ops import arranging, factorising, lapack
from einloom.ops.factorising import Steps, conjugate
from einloom.ops.procedures import procedure
from einloom.ops.runs import RunBuilder
from einloom.ops.stated_derivatives import with_derivative, without_derivative
from einloom.ops.values import Indices, Value, point_in

_LARGEST_GENERATED = 100  # order of a triangle


class Triangle(NamedTuple):
    """One triangle of each matrix. The other is never read."""

    matrices: Value
    is_lower: bool
    has_unit_diagonal: bool = False

    def transposed(self) -> "Triangle":
        return Triangle(swapped(self.matrices), not self.is_lower, self.has_unit_diagonal)

    def adjoint(self) -> "Triangle":
        turned = self.transposed()
        return turned._replace(matrices=turned.matrices.mapped(conjugate))


def swapped(matrices: Value) -> Value:
    rank = matrices.rank
    return arranging.transposed(matrices, [*range(rank - 2), rank - 1, rank - 2])


def diagonal(matrices: Value) -> Value:
    return matrices.view(matrices.shape[:-1], lambda point: (*point, point[-1]))


def solve(builder: RunBuilder, a: Value, b: Value, singular: ir.Failure) -> Value:
    """For each column of `b`. The stacks broadcast, and each matrix is factorised once."""
    factors, rows, _ = factorising.lu(builder, a, singular)
    batch = builder.common_shape("solve", [a.shape[:-2], b.shape[:-2]])
    b, rows = (
        builder.broadcast(b, batch + b.shape[-2:]),
        builder.broadcast(rows, batch + a.shape[-1:]),
    )
    permuted = b.view(b.shape, lambda point: (*point[:-2], rows.at(point[:-1]), point[-1]))
    x = _substitute(builder, [Triangle(factors, True, True), Triangle(factors, False)], permuted)

    def pull_back(given: Value, x: Value, a: Value, _: Value) -> list[Value]:
        of_b = solve(builder, swapped(a), given, singular)
        return [_product(builder, of_b, swapped(x)).mapped(_negated), of_b]

    return with_derivative(builder, x, [builder.broadcast(a, batch + a.shape[-2:]), b], pull_back)


_negated = formula(lambda x: -x)


def _product(builder: RunBuilder, a: Value, b: Value) -> Value:
    batch = list(range(a.rank - 2))
    sizes = dict(zip([*batch, "i", "k", "j"], (*a.shape, b.shape[-1]), strict=True))
    operands = [(a, [*batch, "i", "k"]), (b, [*batch, "k", "j"])]
    return builder.contract("matmul", operands, [*batch, "i", "j"], sizes, sparse=False)


def _triangle(matrices: Value, is_lower: bool, of_diagonal: float) -> Value:
    """With zeros in the other triangle, and the diagonal scaled."""

    def at(point: Indices) -> ir.Expr:
        (i, j), x = point[-2:] if is_lower else point[:-3:-1], Datum(matrices.at(point))
        edge = Datum(ir.equal(i, j)).where(x * of_diagonal, 0)
        return Datum(ir.less(j, i)).where(x, edge).expr

    return Value(matrices.dtype, matrices.shape, at)


def with_cholesky_derivative(builder: RunBuilder, factor: Value, a: Value) -> Value:
    """By the lower triangle, which is all that is read."""

    def pull_back(given: Value, factor: Value, _: Value) -> list[Value]:
        upper = [Triangle(factor, True).transposed()]
        middle = _product(builder, swapped(factor), _triangle(given, True, 1))
        half = substitute(builder, upper, _triangle(middle, True, 0.5))
        whole = substitute(builder, upper, swapped(half))
        both = builder.elementwise("add", formula(lambda a, b: a + b), [whole, swapped(whole)])
        return [_triangle(both, True, 0.5)]

    return with_derivative(builder, factor, [a], pull_back) if a.dtype.kind == "float" else factor


def inverse(builder: RunBuilder, a: Value, singular: ir.Failure) -> Value:
    identity = Value(ir.BOOL, a.shape[-2:], lambda point: ir.equal(*point))
    return solve(builder, a, identity.cast(a.dtype), singular)


def log_determinant(builder: RunBuilder, a: Value) -> tuple[Value, Value]:
    """The sign, and the logarithm of the size."""
    factors, _, sign = factorising.lu(builder, a, None)
    pivots, axes, real = diagonal(factors), [a.rank - 2], a.dtype.real

    @formula
    def direction(x: Datum) -> Datum:
        if x.dtype.kind != "complex":
            return (x < 0).where(x.like(-1), x.ne(0).astype(x.dtype))
        return x.eq(0).where(0, x / abs(x).astype(x.dtype))

    @formula
    def signed(product: Datum, sign: Datum) -> Datum:
        return product.eq(0).where(0, product * sign.astype(product.dtype))

    product = builder.reduce("sign", ir.reducer("mul", a.dtype), pivots.mapped(direction), axes)
    logarithms = pivots.mapped(formula(lambda x: call("log", abs(x))))
    size = builder.reduce("logdet", ir.reducer("add", real), logarithms, axes)
    sign = builder.elementwise("sign", signed, [product, sign])
    if a.dtype.kind == "complex":
        return sign, size

    def pull_back(given: Value, _: Value, a: Value) -> list[Value]:
        message = "the determinant of a singular matrix has no gradient here"
        inverted = inverse(builder, swapped(a), ir.Failure(ir.ArgumentError, message, location))
        scale = given.view(a.shape, lambda point: point[:-2])
        return [builder.elementwise("logdet", formula(lambda a, b: a * b), [scale, inverted])]

    location = builder.location()
    return without_derivative(builder, sign), with_derivative(builder, size, [a], pull_back)


def determinant(builder: RunBuilder, a: Value) -> Value:
    """By way of its logarithm, so that no partial product overflows."""
    whole = formula(lambda sign, size: sign * call("exp", size).astype(sign.dtype))
    return builder.elementwise("det", whole, log_determinant(builder, a))


def substitute(builder: RunBuilder, triangles: Sequence[Triangle], b: Value) -> Value:
    """Solves with each triangle in turn."""
    if not builder.watched:
        return _substitute(builder, triangles, b)
    for triangle in triangles:
        b = _differentiably(builder, triangle, b)
    return b


def _differentiably(builder: RunBuilder, triangle: Triangle, b: Value) -> Value:
    def pull_back(given: Value, x: Value, matrices: Value, _: Value) -> list[Value]:
        of_b = substitute(builder, [triangle._replace(matrices=matrices).transposed()], given)
        whole = _product(builder, of_b, swapped(x)).mapped(_negated)
        return [_triangle(whole, triangle.is_lower, 1 - triangle.has_unit_diagonal), of_b]

    x = _substitute(builder, [triangle], b)
    matrices = builder.broadcast(triangle.matrices, (*x.shape[:-1], x.shape[-2]))
    return with_derivative(builder, x, [matrices, builder.broadcast(b, x.shape)], pull_back)


def _substitute(builder: RunBuilder, triangles: Sequence[Triangle], b: Value) -> Value:
    batch = builder.common_shape("solve", [triangles[0].matrices.shape[:-2], b.shape[:-2]])
    b = builder.broadcast(b, batch + b.shape[-2:])
    order, count = b.shape[-2:]
    if lapack.suits(builder, order, _LARGEST_GENERATED):
        return _by_lapack(builder, triangles, b)
    # Where there are many columns they go in vectors, which the result's rows then take whole.
    result = ir.Tensor("solve", b.dtype, b.shape)
    with procedure(builder, "substitute", result) as code:
        steps = Steps(code, order)
        with steps.problems((*batch, count), order) as point:
            at, x = point[:-1], code.array("x", b.dtype, order)
            with steps.at_once() as i:
                code.set(x[i], b.at((*at, i, point[-1])))
            for triangle in triangles:
                spread = builder.broadcast(triangle.matrices, (*batch, order, order))
                _eliminate(steps, triangle._replace(matrices=spread), at, x)
            with steps.at_once() as i:
                code.set(result[(*at, i, point[-1])], x[i])
    return Value.of(result)


def _eliminate(steps: Steps, triangle: Triangle, at: Indices, x: ir.Tensor) -> None:
    code, (matrices, is_lower, has_unit_diagonal) = steps.code, triangle
    with steps.in_turn() as step:
        k = step if is_lower else steps.order - 1 - step
        if not has_unit_diagonal:
            code.set(x[k], prim("div", x[k], matrices.at((*at, k, k))))
        known = code.let("known", x[k])
        with steps.at_once(k + 1) if is_lower else steps.at_once(0, k) as i:
            steps.subtract(x[i], matrices.at((*at, i, k)), known)


def _by_lapack(builder: RunBuilder, triangles: Sequence[Triangle], b: Value) -> Value:
    batch, (order, count) = b.shape[:-2], b.shape[-2:]
    held = [_as_lapack_takes(builder, triangle) for triangle in triangles]
    result = lapack.by_columns("solve", b.dtype, b.shape)
    with (
        procedure(builder, "substitute", result) as code,
        lapack.matrices(builder, code, b.shape) as at,
    ):
        factorising.copy_by_columns(code, b, at, result)
        for (matrices, is_lower, has_unit_diagonal), operation in held:
            first = builder.broadcast(matrices, (*batch, order, order)).at(
                (*at, *[ir.as_index(0)] * 2)
            )
            assert isinstance(first, ir.Load)
            options = "UL"[is_lower], operation, "NU"[has_unit_diagonal]
            arrays = (first, "r"), order, (result[(*at, 0, 0)], "rw"), order
            lapack.call(code, "trtrs", b.dtype, *options, order, count, *arrays)
    return Value.of(result)


def _as_lapack_takes(builder: RunBuilder, triangle: Triangle) -> tuple[Triangle, str]:
    """A triangle that lies by columns, and the operation that makes the given one of it."""
    forms = {"N": triangle, "T": triangle.transposed(), "C": triangle.adjoint()}
    for operation, form in forms.items():
        if _lies_by_columns(form.matrices):
            return form, operation
    copy = builder.store(triangle.matrices, None)
    return triangle._replace(matrices=copy).transposed(), "T"


def _lies_by_columns(matrices: Value) -> bool:
    point = point_in(matrices.shape)
    element = matrices.at(point)
    if not isinstance(element, ir.Load) or ir.tensors_in(*element.indices):
        return False
    offset = ir.total(
        i * step for i, step in zip(element.indices, element.tensor.steps, strict=True)
    )
    rest = offset - point[-2] - point[-1] * matrices.shape[-1]
    return rest.variables.isdisjoint(point[-2:])
