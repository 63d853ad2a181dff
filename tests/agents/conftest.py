import asyncio
import inspect

from tests.engine.conftest import project  # noqa: F401
from tests.support.services import require_module

require_module("pydantic_ai")


def pytest_pyfunc_call(pyfuncitem):
    """pydantic-ai's suite is async, and expects a plugin that the rest of our tests run without."""
    if inspect.iscoroutinefunction(test := pyfuncitem.obj):
        asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}))
        return True
    return None
