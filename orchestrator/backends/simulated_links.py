"""What the flaws of a simulated lab do to one job of `all_reduce`."""

import random
from collections.abc import Iterable, Mapping, Sequence

from orchestrator.model.experiment import Host

WITHIN_HOST_GB_PER_S, ACROSS_HOSTS_GB_PER_S = 200.0, 40.0


def outcome(
    hosts: Iterable[Host], own: Sequence[str], params: Mapping[str, str], draw: random.Random
) -> dict[str, object]:
    """Return the outcome for the part of a job on the devices `own`. A job uses the links between all its members."""
    members = {*params.get("members", "").split(","), *own}
    flaws = {each.id: each.flaws for host in hosts for each in host.devices if each.id in members}
    present = {*members, *params.get("hosts", "").split(",")}

    def linked(device_id: str, by_name: Mapping[str, float]) -> list[float]:
        return [value for name, value in by_name.items() if name in present and name != device_id]

    still = [chip for chip, each in enumerate(own) if draw.random() < flaws[each].collective_hang_rate]
    wrong = [chip for chip, each in enumerate(own) if draw.random() < flaws[each].collective_corrupt_rate]
    link_hangs = any(draw.random() < rate for each in own for rate in linked(each, flaws[each].link_hang_rate))
    set_hangs = any(flaws[each].hangs_with and present.issuperset(flaws[each].hangs_with) for each in own)
    # A ring is as fast as its slowest step.
    share = min(min([flaw.collective_speed, *linked(each, flaw.link_speed)]) for each, flaw in flaws.items())
    usual = ACROSS_HOSTS_GB_PER_S if int(params.get("nodes", 1)) > 1 else WITHIN_HOST_GB_PER_S
    return {
        "hangs": bool(still) or link_hangs or set_hangs,
        "still_chips": still,
        "wrong_chips": wrong,
        "gb_per_s": usual * share * draw.uniform(0.995, 1.005),
    }
