"""dagy's own `dataclass` compares, hashes and shows values as the standard one does."""

import dataclasses

import pytest

from dagy import structs


@pytest.mark.parametrize("options", [{}, {"eq": False}, {"frozen": True}, {"frozen": True, "slots": True}])
def test_it_agrees_with_the_standard_one(options):
    def behaviour(dataclass):
        @dataclass(**options)
        class Point:
            x: int
            note: str = dataclasses.field(default="", compare=False, repr=False)

        points = Point(1), Point(1, "other"), dataclasses.replace(Point(1), x=2)
        distinct = Point.__hash__ and len(set(points))
        return [points[0] == other for other in (*points, (1,))], distinct, repr(points[1])

    assert behaviour(structs.dataclass) == behaviour(dataclasses.dataclass)
