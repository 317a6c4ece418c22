"""What a run has shown of the failure rate that `prove` names, for each board and point."""

from collections.abc import Collection
from dataclasses import dataclass

from orchestrator.analysis.axes import Row
from orchestrator.analysis.sequential import Decision, Verdict, decide, exposure_needed, upper_bound
from orchestrator.model.proof import Samples, Tally, Target, total
from orchestrator.model.words import point


@dataclass(frozen=True)
class Proof:
    samples: Samples
    decision: Decision
    crowds: bool  # its failures crowd at the starts of attempts, so its iterations or hours show little

    @classmethod
    def of(cls, samples: Samples, crowding: Collection[str]) -> "Proof":
        held_back = [name for name, share in samples.shares.items() if share.is_held_back]
        decision = decide(samples.target, {name: share.tally for name, share in samples.shares.items()}, held_back)
        crowds = samples.where["workload"] in crowding and samples.target.unit in ("iterations", "seconds")
        if crowds:
            verdict = Verdict.UNDECIDED if decision.verdict is Verdict.SHOWN else decision.verdict
            decision = decision._replace(verdict=verdict, cleared=())
        return cls(samples, decision, crowds)

    @property
    def verdict(self) -> Verdict:
        return self.decision.verdict

    @property
    def is_withdrawn(self) -> bool:
        """Return whether `exclude` has taken the whole question back, before it had an answer or a failure."""
        is_excluded = all(share.is_excluded for share in self.samples.shares.values())
        return is_excluded and self.verdict is Verdict.UNDECIDED and not self.failing

    @property
    def target(self) -> Target:
        return self.samples.target

    @property
    def name(self) -> str:
        """Return the proof's name, such as "ff1 8x7 on n300 (firmware 80.10.2)"."""
        where = self.samples.where
        firmware = f" (firmware {where['firmware']})" if where.get("firmware") else ""
        firmware += f" in {self.samples.folder}" if self.samples.folder else ""
        return (
            f"{point(where, [key for key in where if key not in ('board', 'firmware')])} on {where['board']}{firmware}"
        )

    @property
    def tally(self) -> Tally:
        return total(share.tally for share in self.samples.shares.values())

    @property
    def failing(self) -> list[str]:
        return [name for name, share in self.samples.shares.items() if share.tally.failures]

    @property
    def counts_nothing(self) -> bool:
        return all(share.counts_nothing for share in self.samples.shares.values())

    @property
    def needed(self) -> float:
        return exposure_needed(self.target)

    @property
    def bound(self) -> Target | None:
        """Return the lowest failure rate that has been shown for all of the proof's devices together."""
        return self._bound(self.tally)

    def _bound(self, tally: Tally) -> Target | None:
        target = Target(2, "attempts") if self.crowds else self.target
        rate = upper_bound(target, tally._replace(exposure=tally.attempts) if self.crowds else tally)
        return Target(1 / rate, target.unit) if rate else None

    def as_dict(self) -> Row:
        def figures(tally: Tally) -> Row:
            bound = self._bound(tally)
            return tally._asdict() | {"bound": bound and 1 / bound.length}

        shares = self.samples.shares
        return {
            "where": self.samples.where,
            "verdict": self.verdict.value,
            "target": 1 / self.target.length,
            "unit": self.target.unit,
            **figures(self.tally),
            "bound_unit": "attempts" if self.crowds else self.target.unit,
            "bad_devices": list(self.decision.bad),
            "devices": [{"device": name, **figures(share.tally)} for name, share in shares.items()],
            "cell_ids": [cell_id for share in shares.values() for cell_id in share.cell_ids],
        }
