import pytest

from doppio import _native


@pytest.fixture(params=_native.supported_isas())
def isa(request):
    """Runs the test once on each instruction set that this CPU has."""
    before = _native.active_isa()
    _native.select_isa(request.param)
    yield request.param
    _native.select_isa(before)
