from tests.engine.conftest import any_store, anywhere, project  # noqa: F401
