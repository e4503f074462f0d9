"""The argparse type for a share that is given in percent."""

import argparse
import re
from decimal import Decimal

_PERCENTAGE = re.compile(r"\+?((?:[0-9]{1,9}\.?[0-9]*|\.[0-9]+)(?:[eE]-?[0-9]{1,2})?)\s*(%?)")


def percentage(text: str) -> float:
    """`2%` gives 0.02. Only 0 may go without the sign, since 0.5 could mean 0.5% or 50%."""
    found = _PERCENTAGE.fullmatch(text.strip())
    if not found or (not found[2] and Decimal(found[1])):
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage, as in 5% or 2.5%")
    return float(Decimal(found[1]) / 100)
