"""What `Trainer.verify` returns."""

from __future__ import annotations

from dataclasses import dataclass

#: How many gradients the table shows, beside those that are wrong.
ROWS_SHOWN = 5


@dataclass(frozen=True)
class Comparison:
    name: str
    #: The norm of the difference, as a share of the norm of PyTorch's value.
    error: float
    tolerance: float

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance


@dataclass(frozen=True, repr=False)
class Verification:
    """How a step's loss and gradients compare with PyTorch's. It is true if they agree."""

    precision: str
    loss: float
    reference_loss: float
    of_loss: Comparison
    #: One for each parameter that is trained.
    gradients: tuple[Comparison, ...]

    @property
    def ok(self) -> bool:
        return self.of_loss.ok and all(row.ok for row in self.gradients)

    @property
    def worst(self) -> str:
        """The name of the parameter whose error takes most of its tolerance."""
        return self._rank()[0].name

    @property
    def error(self) -> float:
        """That parameter's."""
        return self._rank()[0].error

    def _rank(self) -> list[Comparison]:
        return sorted(self.gradients, key=lambda row: -row.error / max(row.tolerance, 1e-30))

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        wrong = sum(not row.ok for row in self.gradients)
        rows = [self.of_loss, *self._rank()[: max(ROWS_SHOWN, min(wrong, 4 * ROWS_SHOWN))]]
        width = max(len(row.name) for row in rows)
        lines = [
            f"{'agrees with' if self.ok else 'DIFFERS from'} PyTorch in {self.precision}: loss "
            f"{self.loss:.6g} against {self.reference_loss:.6g}, and {wrong} of "
            f"{len(self.gradients)} gradients wrong; the worst is '{self.worst}'",
            f"{'':{width}}     error  tolerance",
        ]
        for row in rows:
            mark = "" if row.ok else "  wrong"
            lines.append(f"{row.name:{width}}  {row.error:8.1e}  {row.tolerance:9.1e}{mark}")
        return "\n".join(lines)
