from tests.engine.conftest import anywhere, project  # noqa: F401
