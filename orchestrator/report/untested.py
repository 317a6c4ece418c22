"""What was not tried, in words."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from orchestrator.analysis.axes import records
from orchestrator.judge.safe.untested import Untested, Why
from orchestrator.model.columns import NAMED_AXES
from orchestrator.model.plural import count
from orchestrator.model.words import as_shown, listing, natural
from orchestrator.results.run import Run

MAX_BLOCKS = 3  # in a sentence
_CAUSES = {Why.EXCLUDED: "excluded", Why.NOT_SELECTED: "left out by -k", Why.CORDONED: "cordoned"}


class UntestedWords:
    def __init__(self, run: Run) -> None:
        self._axes = run.experiment.axes
        self._causes = _CAUSES | ({Why.NOT_SELECTED: "in none of the runs"} if run.folders else {})
        boards = self._axes.get("board")
        self._boards: dict[str, set[str]] = defaultdict(set)
        present = run.found_devices[run.found_devices["replaced_by"].isna()]
        for row in records(present[["device", "board"]]):
            if boards is None or row["board"] in boards:
                self._boards[row["board"]].add(row["device"])
        self._devices = set[str]().union(*self._boards.values())

    def singles_out(self, block: Untested) -> bool:
        """Return whether other devices were tried where the block's devices were not."""
        return set(block.where["device"]) != self._devices

    def one(self, block: Untested, limit: int = 4) -> str:
        """Return a block in words, such as "t3k (t1) never ran at throttle=0 (excluded)".

        An axis is named only if it narrows the block.
        """
        narrowing = {
            axis: listing((as_shown(str(value)) for value in values), limit, "or")
            for axis, values in block.where.items()
            if axis != "device" and len(values) < len(self._axes.get(axis, ()))
        }
        words = [narrowing[axis] for axis in NAMED_AXES[1:] if axis in narrowing]
        words += [f"on firmware {narrowing['firmware']}"] if "firmware" in narrowing else []
        if further := [f"{axis}={text}" for axis, text in narrowing.items() if axis not in NAMED_AXES]:
            words.append(f"at {', '.join(further)}")
        # A cordon may come between two repeats, or in the middle of an attempt.
        some, none = ("did not finish", "finished") if block.why is Why.CORDONED else ("never ran", "ran")
        who = f"{self._who(block.where['device'], limit)} {some}" if self.singles_out(block) else f"no device {none}"
        return " ".join([who, *words, f"({self._causes[block.why]})"])

    def some(self, blocks: Sequence[Untested], limit: int = MAX_BLOCKS) -> list[str]:
        # Blocks that single out devices come first, since a reader would otherwise take those for tested.
        ranked = sorted(blocks, key=lambda block: not self.singles_out(block))
        rest = sum(block.size for block in ranked[limit:])
        return [*map(self.one, ranked[:limit]), *([f"{count(rest, 'more point')} left out"] if rest else [])]

    def sentences(self, blocks: Sequence[Untested]) -> list[str]:
        return [f"Not tested: {text}." for text in self.some(blocks)]

    def _who(self, devices: Collection[str | None], limit: int) -> str:
        boards = [board for board, own in self._boards.items() if own <= set(devices)]
        names = listing(sorted(devices, key=natural), limit)
        whole = sum(len(self._boards[board]) for board in boards) == len(devices)
        return f"{listing(boards, limit)} ({names})" if whole and len(self._boards) > 1 else names
