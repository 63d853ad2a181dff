import json
from pathlib import Path

ZONES = json.loads(Path(__file__).with_name("zones.json").read_text())
BASE = 4


def heavy(weight):
    return weight > 5


def cost(weight, zone):
    return BASE + weight * ZONES.get(zone, 9) + (10 if heavy(weight) else 0)
