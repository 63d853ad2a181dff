"""What tells one call from another, beyond its function's name and its arguments."""

import pytest

from tests.durable.kit import program, result

BOUND = """
class Account:
    def __init__(self, owner):
        self.name, self.uses, self.log = owner, 0, []

    @dagy.task
    def read(self):
        self.uses += 1
        self.log.append(self.uses)
        return self()

    def __call__(self):
        note(self.name)
        return self.name

    @dagy.durable
    def flow(self):
        return echo(self.name)


def made_for(name):
    return dagy.task(lambda: echo(name))


def in_a_helper(settings):
    return dagy.task(lambda: echo(settings["name"]))()


@dagy.durable
def main():
    @dagy.task
    def defined_once():
        return echo(name)

    got = []
    for name in "aab":
        account, settings = Account(name), dict(name=name)
        got.append({call})
    dagy.confirm("Go?")
    return got
"""


@pytest.mark.parametrize(
    "call",
    [
        "account.read()",
        "[account.read(), account.read()][1]",
        "account.flow()",
        "dagy.task(account)()",
        "dagy.task(lambda: account())()",
        "dagy.task(lambda: echo(settings['name']))()",
        "made_for(name)()",
        "in_a_helper(settings)",
        "defined_once()",
    ],
)
def test_what_is_bound_to_a_function_counts_as_its_arguments_do(project, call):
    run = program(project, BOUND.format(call=call)).run()
    project.take_calls()
    project.edit("program.py", '"aab"', '"cbaa"')

    assert (result(project.approve(run, "confirm")), set(project.take_calls())) == (list("cbaa"), {"c"})


def test_what_a_module_holds_goes_by_its_name_there(project):
    text = BOUND.format(call="[LEFT.read(), RIGHT.read(), made()]")
    run = program(
        project, text + "LEFT, RIGHT, made = Account('old l'), Account('r'), made_for('old m')"
    ).run()
    project.take_calls()
    project.edit("program.py", "LEFT.read(), RIGHT.read()", "RIGHT.read(), LEFT.read()")
    project.edit("program.py", "old l", "new l")
    project.edit("program.py", "old m", "new m")

    assert (result(project.approve(run, "confirm"))[0], project.calls) == (["r", "old l", "old m"], [])


def test_a_replay_says_when_it_is_the_object_that_differs(project):
    run = program(project, BOUND.format(call="Account(uuid.uuid4().hex).read()")).run()

    assert "its object or a variable that it closes over" in project.approve(run, "confirm").error["message"]


SPELLED = """
@dagy.task
def add(a, b=2, *, c=0):
    note("add")
    return a + b + c


@dagy.durable
def inner(a, b=2):
    return add(a, b)


@dagy.durable
def main():
    got = [{}]
    dagy.confirm("Go?")
    dagy.confirm("Again?")
    return got
"""


@pytest.mark.parametrize(
    ("before", "after", "got", "calls"),
    [
        ("add(1)", "add(1, b=2)", [3], 0),
        ("add(1, 2, c=0)", "add(a=1)", [3], 0),
        ("add(1, 3)", "add(c=0, b=3, a=1)", [4], 0),
        ("inner(1)", "inner(1, 2)", [3], 0),
        ("add(1), add(1, 2)", "add(1), add(1)", [3, 3], 0),
        ("add(1)", "add(1, 2), add(1, 2)", [3, 3], 1),
        ("add(1)", "add(1, 2.0)", [3.0], 1),
    ],
)
def test_a_call_is_the_same_however_its_arguments_are_spelled(project, before, after, got, calls):
    run = program(project, SPELLED.format(before)).run()
    project.take_calls()
    program(project, SPELLED.format(after))
    run = project.approve(project.approve(run, "confirm"), "confirm")
    assert (result(run), len(project.take_calls())) == (got, calls)

    program(project, SPELLED.format(before))
    project.rerun(run)
    assert project.calls == []


@pytest.mark.parametrize("kind", ["", "async "])
def test_results_come_back_in_the_classes_that_this_replay_has_defined(project, kind):
    text = f"""
        import dataclasses, enum

        @dagy.durable
        {kind}def main():
            @dataclasses.dataclass
            class Point:
                x: object

            Side = enum.Enum("Side", "LEFT")

            @dagy.task
            {kind}def make():
                return Point(Side.LEFT)

            [made] = {"await asyncio.gather(make())" if kind else "[make()]"}
            is_equal = made == Point(Side.LEFT)
            dagy.confirm("Go?")
            return is_equal
        """

    assert result(project.approve(program(project, text).run(), "confirm")) is True


def test_as_completed_starts_its_coroutines_in_the_order_given(project):
    text = """
        @dagy.durable
        async def main():
            one_at_a_time = asyncio.Semaphore()

            async def fetch(number):
                async with one_at_a_time:
                    return await slowly(number)

            given = [fetch(number) for number in range(20)]
            got = [await each for each in asyncio.as_completed([*given[::2], *given[1::2], given[0]])]
            await dagy.aconfirm("Go?", input=got)
            return got
        """
    run = project.approve(program(project, text).run(), "confirm")

    assert (result(run), len(project.calls)) == ([*range(0, 20, 2), *range(1, 20, 2)], 20)


def test_a_replay_catches_an_exception_whose_class_the_body_defines(project):
    text = """
        @dagy.durable
        def main():
            class Local(Exception):
                pass

            @dagy.task
            def fail():
                raise Local

            try:
                fail()
            except Local:
                dagy.confirm("Go?")
                return "caught"
        """

    assert result(project.approve(program(project, text).run(), "confirm")) == "caught"


def test_a_sync_body_that_starts_a_loop_is_told_to_be_async(project):
    text = "async def work():\n return await slowly(1)\n@dagy.durable\ndef main():\n asyncio.run(work())"

    assert "in place of `asyncio.run`" in program(project, text).run().error["message"]


def test_the_set_that_asyncio_wait_gives_has_the_same_order_in_a_replay(project):
    text = """
        @dagy.durable
        async def main():
            done, _ = await asyncio.wait([asyncio.create_task(slowly(number)) for number in range(20)])
            await dagy.aconfirm("Go?")
            return [each.result() for each in done]
        """

    assert result(project.approve(program(project, text).run(), "confirm")) == list(range(20))
