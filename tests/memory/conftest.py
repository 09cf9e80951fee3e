import pytest

from tests.page.reciter import write_reciter
from tests.support.people import House


@pytest.fixture(scope="session")
def house(tmp_path_factory):
    """A character is a token, and every chapter is the reciter's greeting. Its embedding model cannot be had."""
    folder = tmp_path_factory.mktemp("memory")
    model = write_reciter(folder / "reciter", context=2048, layers=1)
    with House(folder / "data", model, "--threads", 1, "--embedding-model", folder / "absent") as house:
        yield house
        assert "Traceback" not in house.output()
