"""Seeded histories, for the tests and the benchmark of `trend`."""

from functools import partial

import numpy as np
import pandas as pd

from orchestrator.analysis.flakier import rises
from orchestrator.analysis.trend import ORDER, WORK, Course, speed_trends
from orchestrator.api.result import store
from orchestrator.results.history import read_history
from tests.report.runs import boards, write_run
from tests.support import ROOT

LONGHORN = ROOT.parent / "shared/data/fleet/longhorn_v100_daily.csv"
MOVED = {"87570fdd", "01f6142b"}


def frame(values, **more):
    """From an array by device, point and night."""
    device, point, night = (each.ravel() for each in np.indices(values.shape))
    columns = {"device": [f"d{n}" for n in device], "grid": point.astype(str), ORDER: night.astype(float), WORK: 0}
    fixed = {"host": None, "board": "b", "metric": "tflops", "better": "higher"}
    return pd.DataFrame(columns | fixed | {"value": values.ravel()} | more)


def verdicts(speeds):
    return {trend.device: trend for trend in speed_trends(speeds, ["grid"] if "grid" in speeds else [])}


def longhorn():
    days = pd.read_csv(LONGHORN, dtype={"device": str}).sort_values(["device", "day"])
    return days.assign(**{ORDER: pd.factorize(days["day"], sort=True)[0].astype(float), WORK: 0})


def planted_steps(days):
    """Of each GPU's days from its fourth on, whether a 3% step there is caught that day. A tenth step at a time."""
    days = days[~days["device"].isin(MOVED)]
    nth, tenth = days.groupby("device").cumcount(), pd.factorize(days["device"])[0] % 10
    caught = []
    for day in range(3, nth.max() + 1):
        for part in range(10):
            planted = (nth == day) & (tenth == part)
            found = verdicts(days.assign(value=days["value"].mask(planted, days["value"] * 1.03))[nth <= day])
            caught += [found[device].verdict is Course.SLOWER for device in days.loc[planted, "device"]]
    return caught


def drift_is_flagged(seed, devices, nights_before):
    """A loss of 1% a night under a scatter of 0.3%, on its fifth night."""
    values = 100 * (1 + 0.003 * np.random.default_rng(seed).standard_normal((devices, 1, nights_before + 5)))
    values[0, 0, nights_before:] *= 0.99 ** np.arange(1, 6)
    return verdicts(frame(values))["d0"].verdict is Course.SLOWER


def alarms_by_night(seed, nights, points, devices=20):
    """An unchanged lab. Each device has its own scatter, of 0.5% to 4%, and each cell its own hang rate."""
    random, shape = np.random.default_rng(seed), (devices, points, nights)
    values = 100 * np.exp(random.uniform(0.005, 0.04, (devices, 1, 1)) * random.standard_normal(shape))
    hangs_at = np.ceil(random.exponential(1000 * 10 ** random.uniform(-0.5, 2, (devices, points, 1)), shape)).ravel()
    hung = hangs_at <= 1000
    cells = frame(
        values,
        status=np.where(hung, "hung", "passed"),
        attempts=1,
        failures=hung.astype(int),
        iterations_done=np.minimum(hangs_at, 1000),
        failed_at_iteration=np.where(hung, hangs_at, np.nan),
    )
    for night in range(nights):
        so_far = cells[cells[ORDER] <= night]
        trends = speed_trends(so_far[so_far["failures"] == 0], ["grid"], night)
        moved = any(trend.verdict in (Course.SLOWER, Course.FASTER) for trend in trends)
        yield moved, bool(rises(so_far, so_far[ORDER], ["grid"]))


def write_nights(folder, nights, script, devices=lambda night: boards("n300", 4), **settings):
    """Stored runs, a day apart. `script` takes the night and the cell, and a setting may take the night."""
    paths = [folder / f"night-{night:03}" for night in range(nights)]
    for night, path in enumerate(paths):
        given = {key: value(night) if callable(value) else value for key, value in settings.items()}
        write_run(path, devices(night), partial(script, night), night=night, **given)
        store(path, read_history(path))
    return paths
