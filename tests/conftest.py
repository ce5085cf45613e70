import sys

import pytest

import regressa as rg


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """The test extra leaves out nutpie where that has no wheel."""
    try:
        return (yield)
    except rg.OptionError as error:
        if sys.version_info >= (3, 15) and "regressa[mcmc]" in str(error):
            pytest.skip(str(error))
        raise
