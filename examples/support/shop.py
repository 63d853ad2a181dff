"""The agent's tools. Refunds are lines in out/refunds.jsonl."""

import json
from pathlib import Path

import dagy

ORDERS = {"A-17": {"item": "kettle", "euros": 40, "days_ago": 12}}
REFUNDS = Path(__file__).parent / "out" / "refunds.jsonl"


def find_order(order: str) -> dict:
    """What was bought, for how much, and when."""
    return ORDERS.get(order, {"error": "There is no such order."})


def refund(order: str, euros: int) -> str:
    """Pay money back."""
    # A payment service would take the key, and ignore a repeat after a crash in mid-call.
    payment = {"order": order, "euros": euros, "key": dagy.context().idempotency_key}
    REFUNDS.parent.mkdir(exist_ok=True)
    with REFUNDS.open("a") as refunds:
        print(json.dumps(payment), file=refunds)
    return "refunded"
