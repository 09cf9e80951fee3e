from tests.roleplay.conftest import database  # noqa: F401
