"""Products of atoms, which are the keys of a formula's terms."""

import math
from typing import TypeVar


class Factor:
    """What it takes to sort and print an atom. `formulas.Atom` adds what it stands for."""

    kind: str
    name: str
    text: str


AnyFactor = TypeVar("AnyFactor", bound=Factor)

Monomial = tuple[tuple[AnyFactor, int], ...]
"""Atoms with their powers, sorted. The empty monomial is 1."""

Terms = dict[Monomial[AnyFactor], int]


def common_factor(terms: list[tuple[Monomial[AnyFactor], int]]) -> tuple[Monomial[AnyFactor], int]:
    powers = [dict(monomial) for monomial, _ in terms]
    shared = ((atom, min(each.get(atom, 0) for each in powers)) for atom in powers[0])
    return tuple((atom, power) for atom, power in shared if power), math.gcd(*(value for _, value in terms))


def without(terms: Terms[AnyFactor], factor: Monomial[AnyFactor], number: int) -> Terms[AnyFactor]:
    inverse = tuple((atom, -power) for atom, power in factor)
    return {times(monomial, inverse): coefficient // number for monomial, coefficient in terms.items()}


def times(left: Monomial[AnyFactor], right: Monomial[AnyFactor]) -> Monomial[AnyFactor]:
    if not left or not right:
        return left or right
    powers = dict(left)
    for atom, power in right:
        powers[atom] = powers.get(atom, 0) + power
    return tuple((atom, powers[atom]) for atom in sorted(powers, key=atom_order) if powers[atom])


def atom_order(atom: Factor) -> tuple[bool, str, str]:
    return atom.kind != "name", atom.text, atom.name


def degree_of(monomial: Monomial[AnyFactor]) -> int:
    return sum(power for _, power in monomial)
