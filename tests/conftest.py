import signal
from importlib.util import find_spec

import pytest

# A job started in the background ignores Ctrl-C, so a test that stops by it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Not every system has a wheel of these.
ABSENT = [name for name in ("llvmlite", "onnxruntime") if not find_spec(name)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test whose error names one of them."""
    try:
        return (yield)
    except Exception as error:
        for name in ABSENT:
            if f"needs {name}" in str(error) or f"No module named '{name}'" in str(error):
                pytest.skip(f"{name} is not installed")
        raise
