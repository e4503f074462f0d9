"""Writes a formula as a Python expression."""

import re

from onnxtools.symbolic.monomials import AnyFactor, Monomial, Terms, atom_order, degree_of, without


def operation_text(kind: str, operands: tuple[object, ...]) -> str:
    if kind != "//":
        return f"{kind}({', '.join(map(str, operands))})"
    return "//".join(text if re.fullmatch(r"\w+", text) else f"({text})" for text in map(str, operands))


def polynomial_text(terms: Terms[AnyFactor]) -> str:
    """Terms by rising degree and the constant last, after the dims that all of them hold to the same power."""
    shared = tuple(factor for factor in next(iter(terms)) if all(factor in monomial for monomial in terms))
    if shared and len(terms) > 1:
        return f"{_term_text(shared, 1, alone=False)}*({polynomial_text(without(terms, shared, 1))})"
    ordered = sorted(terms, key=lambda key: (terms[key] < 0, not key, degree_of(key), [atom_order(a) for a, _ in key]))
    text = ""
    for monomial in ordered:
        minus, plus = (" - ", " + ") if text else ("-", "")
        sign = minus if terms[monomial] < 0 else plus
        text += sign + _term_text(monomial, abs(terms[monomial]), alone=sign != "-")
    return text


def _term_text(monomial: Monomial[AnyFactor], coefficient: int, *, alone: bool) -> str:
    """`alone` says that no operator next to the term binds as tightly as `//`."""
    factors = [str(coefficient)] if coefficient != 1 or not monomial else []
    bare = alone and not factors and degree_of(monomial) == 1
    for atom, power in monomial:
        text = f"({atom.text})" if atom.kind == "//" and not bare else atom.text
        factors.append(text if power == 1 else f"{text}**{power}")
    return "*".join(factors)
