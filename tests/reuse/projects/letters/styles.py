from typing import ClassVar

FORMATS = {}


def register(name):
    def add(function):
        FORMATS[name] = function
        return function

    return add


@register("lines")
def as_lines(lines):
    return " / ".join(lines[:3])


class Style:
    known: ClassVar[dict] = {}

    def __init_subclass__(cls):
        Style.known[cls.name] = cls


class Short(Style):
    name = "short"

    def apply(self, text):
        return text[:10] + "..."


class Framed(Style):
    name = "framed"
    edge = "*"

    def apply(self, text):
        return self.edge * 2 + text
