"""Integer formulas in the free dims: polynomials over names, quotients, maxima and minima.

A formula is kept in a normal form, so equal polynomials compare equal, and whatever has no name left in it is a plain
`int`. A name stands for an integer of 1 or more, but the length of a cache and a `ZeroOrMore` may also be 0. sympy
can do all this, but importing it takes longer than the whole pass over a typical model.
"""

from __future__ import annotations

import functools
import itertools
import keyword
import math
import re
import threading
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Literal
from weakref import WeakValueDictionary

from onnxtools.symbolic.monomials import Factor, Monomial, Terms, atom_order, common_factor, degree_of, times, without
from onnxtools.symbolic.notation import operation_text, polynomial_text

Bounds = tuple[float, float]
Kind = Literal["name", "//", "max", "min"]

_MAY_BE_EMPTY = re.compile("past|cache|kv|prev|mem|hist", re.IGNORECASE)


class ZeroOrMore(str):
    """The name of a dim that may be 0."""

    __slots__ = ()


class Atom(Factor):
    """A factor that polynomial arithmetic can't look into.

    `_atom` keeps one object for each distinct atom, so atoms compare and hash by identity, at the speed of C.
    """

    kind: Kind

    def __init__(self, kind: Kind, operands: tuple[Size, ...], name: str) -> None:
        self.kind, self.operands, self.name = kind, operands, name
        self.names: frozenset[str] = frozenset([name]) if kind == "name" else frozenset().union(*map(names, operands))
        self.bounds: Bounds = _atom_bounds(kind, operands, name)
        self.text = identifier(name) if kind == "name" else operation_text(kind, operands)

    def __reduce__(self) -> tuple[object, ...]:
        return _atom, (self.kind, self.operands, self.name)


_ATOMS: WeakValueDictionary[object, Atom] = WeakValueDictionary()
_MAKING_ATOMS = threading.RLock()


def _atom(kind: Kind, operands: tuple[Size, ...] = (), name: str = "") -> Atom:
    # Another model may use the same name for a dim that can't be 0.
    key = kind, operands, name, isinstance(name, ZeroOrMore)
    with _MAKING_ATOMS:
        return _ATOMS.get(key) or _ATOMS.setdefault(key, Atom(kind, operands, name))


class Formula:
    """An integer that depends on free dims. `+ - * // % **` mix it with ints, and `str` gives a Python expression.

    `==` compares forms: True means equal for all dims, and False means only that they are not known to be.
    """

    __slots__ = ("_bounds", "_hash", "_names", "_text", "terms")

    def __init__(self, terms: Terms[Atom]) -> None:
        self.terms = terms
        self._hash: int | None = None
        self._text: str | None = None
        self._names: frozenset[str] | None = None
        self._bounds: Bounds | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Formula, (self.terms,)

    @property
    def atom(self) -> Atom | None:
        """The atom, if the formula is nothing else."""
        if len(self.terms) == 1:
            ((monomial, coefficient),) = self.terms.items()
            if coefficient == 1 and len(monomial) == 1 and monomial[0][1] == 1:
                return monomial[0][0]
        return None

    @property
    def label(self) -> str:
        """A lone dim's name as the model spells it, or else the expression."""
        atom = self.atom
        return str(atom.name) if atom and atom.kind == "name" else str(self)

    @property
    def constant(self) -> int:
        return self.terms.get((), 0)

    @property
    def degree(self) -> int:
        return max(map(degree_of, self.terms))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Formula) and self.terms == other.terms)

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __str__(self) -> str:
        if self._text is None:
            self._text = polynomial_text(self.terms)
        return self._text

    __repr__ = __str__

    def __add__(self, other: Size) -> Size:
        terms = dict(self.terms)
        for monomial, coefficient in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return _size(terms)

    __radd__ = __add__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            return self if other == 1 else _size({key: value * other for key, value in self.terms.items()})
        terms: Terms[Atom] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = times(left, right)
                terms[monomial] = terms.get(monomial, 0) + a * b
        return _size(terms)

    __rmul__ = __mul__

    def __pow__(self, exponent: int) -> Size:
        if exponent < 0:
            raise ValueError("a formula has no negative powers")
        result: Size = 1
        for _ in range(exponent):
            result = result * self
        return result

    def __floordiv__(self, other: Size) -> Size:
        return _divide_by_number(self, other) if isinstance(other, int) else _divide(self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return _divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: int) -> Size:
        return other - other // self * self


Size = int | Formula


def symbol(name: str) -> Formula:
    return _formula(_atom("name", name=name))


def identifier(name: str) -> str:
    """How a formula spells a dim. A name that Python can't read as a variable gets underscores."""
    text = name
    if not text.isidentifier() or unicodedata.normalize("NFKC", text) != text:
        text = re.sub(r"\W|^(?=\d)|^$", "_", text, flags=re.ASCII)
    return text + "_" if keyword.iskeyword(text) or text in ("max", "min", "__debug__") else text


def names(size: Size) -> frozenset[str]:
    """The dims that a size depends on, as the model spells them."""
    if isinstance(size, int):
        return frozenset()
    if size._names is None:
        size._names = frozenset().union(*(atom.names for monomial in size.terms for atom, _ in monomial))
    return size._names


def has_extreme(size: Size) -> bool:
    """Whether a maximum or a minimum is a factor of some term."""
    return any(atom.kind in ("max", "min") for monomial in _terms(size) for atom, _ in monomial)


def substitute(size: Size, dims: Mapping[str, Size]) -> Size:
    """Replace dims by numbers or formulas. The result is an int once none is left."""
    if isinstance(size, int):
        return size
    weights: dict[Size, int] = {}
    for monomial, coefficient in size.terms.items():
        term: Size = 1
        for atom, power in monomial:
            term = term * _substitute_atom(atom, dims) ** power
        weights[term] = weights.get(term, 0) + coefficient
    return weighted_sum(weights)


def evaluate(size: Size, dims: Mapping[str, int]) -> int | None:
    """The number that a size stands for. None if `dims` lacks one of its dims, or if it divides by 0."""
    try:
        return _number(size, dims)
    except (KeyError, ZeroDivisionError):
        return None


def _number(size: Size, dims: Mapping[str, int]) -> int:
    if isinstance(size, int):
        return size
    result = 0
    for monomial, term in size.terms.items():
        for atom, power in monomial:
            term *= _atom_number(atom, dims) ** power
        result += term
    return result


def _atom_number(atom: Atom, dims: Mapping[str, int]) -> int:
    if atom.kind == "name":
        return dims[atom.name]
    operands = [_number(operand, dims) for operand in atom.operands]
    if atom.kind == "//":
        return operands[0] // operands[1]
    return max(operands) if atom.kind == "max" else min(operands)


def weighted_sum(weights: Mapping[Size, int]) -> Size:
    """The sum of each size times its weight, in time that is linear in the terms."""
    terms: Terms[Atom] = {}
    for size, weight in weights.items():
        for monomial, coefficient in _terms(size).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient * weight
    return _size(terms)


def solve_linear(formula: Formula, result: int) -> tuple[str, int] | None:
    """The one dim of a formula such as `600*n + 1`, and the size of 0 or more at which it gives that result."""
    if len(names(formula)) != 1:
        return None
    (name,) = names(formula)
    factor = (formula - formula.constant) // symbol(name)
    if not isinstance(factor, int) or not factor:
        return None
    size, rest = divmod(result - formula.constant, factor)
    return None if size < 0 or rest else (name, size)


def series(size: Size, name: str, count: Size) -> Size | None:
    """The sum as the dim `name` runs from 1 to `count`. None unless the size is a polynomial in that dim."""
    powers = [(atom, power) for monomial in _terms(size) for atom, power in monomial if name in atom.names]
    if any(atom.kind != "name" for atom, _ in powers):
        return None
    # Newton's series: the j-th forward difference at 1, times count over j + 1.
    values = [substitute(size, {name: 1 + i}) for i in range(1 + max((power for _, power in powers), default=0))]
    denominator = math.factorial(len(values))
    result: Size = 0
    falling: Size = 1
    for j in range(len(values)):
        falling = falling * (count - j)
        result = result + values[0] * falling * (denominator // math.factorial(j + 1))
        values = [after - before for before, after in itertools.pairwise(values)]
    return result // denominator


def maximum(*sizes: Size) -> Size:
    return _extreme("max", sizes)


def minimum(*sizes: Size) -> Size:
    return _extreme("min", sizes)


def at_least(a: Size, b: Size) -> bool:
    """Whether a >= b is proven for all dims. False also where it can't be told."""
    atom = None if isinstance(b, int) else b.atom
    if atom and atom.kind == "name" and atom.name not in names(a):
        return False  # That dim can outgrow all the others.
    return _never_negative(a - b, 5)


def bounds(size: Size) -> Bounds:
    """A lower and an upper bound over all dims: ints, or infinities."""
    if isinstance(size, int):
        return size, size
    if size._bounds is None:
        size._bounds = _bounds_of_terms(size.terms)
    return size._bounds


def _bounds_of_terms(terms: Terms[Atom]) -> Bounds:
    low: float = 0
    high: float = 0
    for monomial, coefficient in terms.items():
        term: Bounds = (coefficient, coefficient)
        for atom, power in monomial:
            for _ in range(power):
                corners = [_bound_product(a, b) for a in term for b in atom.bounds]
                term = (min(corners), max(corners))
        low = -math.inf if -math.inf in (low, term[0]) else low + term[0]
        high = math.inf if math.inf in (high, term[1]) else high + term[1]
    return low, high


def _bound_product(a: float, b: float) -> float:
    if a == 0 or b == 0:
        return 0
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    return math.inf if (a > 0) == (b > 0) else -math.inf


def _atom_bounds(kind: str, operands: tuple[Size, ...], name: str) -> Bounds:
    if kind == "name":
        return (0 if isinstance(name, ZeroOrMore) or _MAY_BE_EMPTY.search(name) else 1), math.inf
    lows, highs = zip(*map(bounds, operands), strict=True)
    if kind != "//":
        pick = max if kind == "max" else min
        return pick(lows), pick(highs)
    if isinstance(operands[1], int):
        low, high = (each // operands[1] if isinstance(each, int) else each for each in (lows[0], highs[0]))
        return low, high
    return (0, highs[0]) if min(lows) >= 0 else (-math.inf, math.inf)


@functools.lru_cache(maxsize=4096)
def _never_negative(size: Size, depth: int) -> bool:
    if isinstance(size, int):
        return size >= 0
    low, high = bounds(size)
    if low >= 0 or high < 0 or not depth:
        return low >= 0
    linear = [(key[0][0], value) for key, value in size.terms.items() if degree_of(key) == 1 and key[0][0].operands]
    if not linear:
        return low == -math.inf and _positive_from_least(size)
    # max(a, b) is at least each operand, and at most whichever it equals. The case split has to come first.
    atom, coefficient = min(linear, key=lambda term: (term[0].kind == "//", (term[0].kind == "max") == (term[1] > 0)))
    rest = size - _formula(atom) * coefficient
    if atom.kind != "//":
        proven = any if (atom.kind == "max") == (coefficient > 0) else all
        cases = (_never_negative(rest + each * coefficient, depth - 1) for each in atom.operands)
        return len(atom.operands) <= 3 and proven(cases)
    dividend, divisor = atom.operands
    if not isinstance(divisor, int):
        return False
    # d * (n // d) lies between n - d + 1 and n, and an integer above -1 is not negative.
    least = (dividend - (divisor - 1 if coefficient > 0 else 0)) * coefficient
    return _never_negative(rest * divisor + least + divisor - 1, depth - 1)


def _positive_from_least(size: Formula) -> bool:
    """Whether no coefficient is negative once each atom is counted from its lower bound, as in `a*b - a`."""
    shifted: Size = 0
    for monomial, coefficient in size.terms.items():
        if degree_of(monomial) > 6 or any(atom.bounds[0] == -math.inf for atom, _ in monomial):
            return False
        term: Size = coefficient
        for atom, power in monomial:
            term = term * (_formula(atom) + int(atom.bounds[0])) ** power
        shifted = shifted + term
    return min(_terms(shifted).values()) >= 0


def _extreme(kind: Literal["max", "min"], sizes: Iterable[Size]) -> Size:
    def covers(a: Size, b: Size) -> bool:
        return at_least(a, b) if kind == "max" else at_least(b, a)

    kept: list[Size] = []
    for size in dict.fromkeys(sizes):
        atom = None if isinstance(size, int) else size.atom
        # The operands of one maximum were compared with each other when it was made.
        operands = atom.operands if atom and atom.kind == kind else (size,)
        added = [new for new in operands if not any(covers(old, new) for old in kept)]
        kept = [old for old in kept if not any(covers(new, old) for new in added)] + added
    if not kept:
        raise ValueError(f"{kind} of nothing")
    return kept[0] if len(kept) == 1 else _formula(_atom(kind, tuple(sorted(kept, key=str))))


def _substitute_atom(atom: Atom, dims: Mapping[str, Size]) -> Size:
    if not any(name in dims for name in atom.names):
        return _formula(atom)
    if atom.kind == "name":
        return dims[atom.name]
    operands = [substitute(each, dims) for each in atom.operands]
    return operands[0] // operands[1] if atom.kind == "//" else _extreme(atom.kind, operands)


def _divide_by_number(dividend: Formula, divisor: int) -> Size:
    if divisor < 0:
        return -dividend // -divisor
    # Multiples of the divisor leave the quotient, and so does all of the constant but its remainder.
    whole = _size({key: value // divisor for key, value in dividend.terms.items() if not key or value % divisor == 0})
    rest = dividend - whole * divisor
    if isinstance(rest, int):
        return whole
    if all(value < 0 for key, value in rest.terms.items() if key):
        # Padding to a multiple is written as -n % d, and reads better as rounding up.
        return whole - (divisor - 1 - rest) // divisor
    common = math.gcd(divisor, *(value for key, value in rest.terms.items() if key))
    terms, divisor = {key: value // common for key, value in rest.terms.items()}, divisor // common
    for monomial, coefficient in terms.items():
        inner = Formula({monomial: coefficient}).atom
        if inner and inner.kind == "//" and isinstance(inner.operands[1], int):
            # (n // a + k) // b is (n + a*k) // (a*b), which keeps a chain of strided layers flat.
            others = _size({key: value for key, value in terms.items() if key != monomial})
            return whole + (inner.operands[0] + others * inner.operands[1]) // (inner.operands[1] * divisor)
    quotient = _atom("//", (_size(terms), divisor))
    low, high = quotient.bounds
    return whole + (int(low) if low == high else _formula(quotient))


def _divide(dividend: Size, divisor: Formula) -> Size:
    exact = _exact_quotient(dividend, divisor)
    if exact is not None:
        return exact
    common, number = common_factor([*_terms(dividend).items(), *divisor.terms.items()])
    if common or number > 1:
        return _size(without(_terms(dividend), common, number)) // _size(without(divisor.terms, common, number))
    return _formula(_atom("//", (dividend, divisor)))


def _exact_quotient(dividend: Size, divisor: Formula) -> Size | None:
    """Long division, in graded lexicographic order."""
    monomials = [*_terms(dividend), *divisor.terms]
    atoms = sorted({atom for monomial in monomials for atom, _ in monomial}, key=atom_order)

    def leading(terms: Terms[Atom]) -> tuple[Monomial[Atom], int]:
        return max(terms.items(), key=lambda term: (degree_of(term[0]), [dict(term[0]).get(atom, 0) for atom in atoms]))

    head, number = leading(divisor.terms)
    quotient: Size = 0
    for _ in range(64):
        if dividend == 0:
            return quotient
        monomial, coefficient = leading(_terms(dividend))
        if coefficient % number or any(dict(monomial).get(atom, 0) < power for atom, power in head):
            break
        step = _size(without({monomial: coefficient}, head, number))
        quotient, dividend = quotient + step, dividend - step * divisor
    return None


def _terms(size: Size) -> Terms[Atom]:
    return size.terms if isinstance(size, Formula) else {(): size}


def _size(terms: Terms[Atom]) -> Size:
    kept = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return Formula(kept) if any(kept) else kept.get((), 0)


def _formula(atom: Atom) -> Formula:
    return Formula({((atom, 1),): 1})
