"""One line of the table: a measurement, what it stands beside, and its target."""

from dataclasses import dataclass


def amount(value, unit):
    if unit == "s" and value < 1:
        value, unit = value * 1000, "ms"
    number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{number}{'' if unit in ('%', '') else ' '}{unit}"


@dataclass(frozen=True)
class Figure:
    """With a `reference`, the bounds are on the ratio to it; without, on the value itself."""

    work: str
    value: float
    unit: str
    beside: str = ""
    reference: float | None = None
    at_most: float | None = None
    at_least: float | None = None

    @property
    def judged(self):
        return self.value if self.reference is None else self.value / self.reference

    @property
    def holds(self):
        """None where there is no target."""
        if self.at_most is not None:
            return self.judged <= self.at_most
        return None if self.at_least is None else self.judged >= self.at_least

    def cells(self):
        alone = self.reference is None
        bounds = {"at most": self.at_most, "at least": self.at_least}
        target = [
            f"{words} {amount(bound, self.unit if alone else '')}"
            for words, bound in bounds.items()
            if bound is not None
        ]
        return [
            self.work,
            amount(self.value, self.unit),
            "" if alone else f"{self.beside}: {amount(self.reference, self.unit)}",
            "" if alone else amount(self.judged, ""),
            "".join(target),
            {True: "yes", False: "NO", None: ""}[self.holds],
        ]
