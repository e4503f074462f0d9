"""Products of atoms, which are the keys of a formula's terms."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxtools.symbolic.formulas import Atom

Monomial = tuple[tuple["Atom", int], ...]
"""Atoms with their powers, sorted. The empty monomial is 1."""

Terms = dict[Monomial, int]


def common_factor(terms: list[tuple[Monomial, int]]) -> tuple[Monomial, int]:
    powers = [dict(monomial) for monomial, _ in terms]
    shared = ((atom, min(each.get(atom, 0) for each in powers)) for atom in powers[0])
    return tuple((atom, power) for atom, power in shared if power), math.gcd(*(value for _, value in terms))


def without(terms: Terms, factor: Monomial, number: int) -> Terms:
    inverse = tuple((atom, -power) for atom, power in factor)
    return {times(monomial, inverse): coefficient // number for monomial, coefficient in terms.items()}


def times(left: Monomial, right: Monomial) -> Monomial:
    if not left or not right:
        return left or right
    powers = dict(left)
    for atom, power in right:
        powers[atom] = powers.get(atom, 0) + power
    return tuple((atom, powers[atom]) for atom in sorted(powers, key=atom_order) if powers[atom])


def atom_order(atom: Atom) -> tuple[bool, str, str]:
    return atom.kind != "name", atom.text, atom.name


def degree_of(monomial: Monomial) -> int:
    return sum(power for _, power in monomial)
