"""What a run's JSON says of its machines."""

import json


def report(lab):
    return json.loads(lab("report", "run", "--format", "json").stdout)


def verdicts(lab):
    found = report(lab)
    return {each.get("device", each["host"]): each["verdict"] for each in (*found["hosts"], *found["device_verdicts"])}
