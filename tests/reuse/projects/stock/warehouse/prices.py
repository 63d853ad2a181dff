from . import MARGIN
from .lists import PRICES


def of(item):
    return PRICES.get(item, 2) + MARGIN
