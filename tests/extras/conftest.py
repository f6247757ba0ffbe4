import pytensor
import pytest


@pytest.fixture(autouse=True)
def uncompiled():
    """Run graphs in Python: compiling each would take seconds."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield
