"""An amount with its noun: 1 cell, 1,200 cells."""


def count(amount: float, noun: str) -> str:
    return f"{amount:,.0f} {noun}{'' if amount == 1 else 's'}"
