"""Waiting for something to happen."""

import time

# Ample on a loaded machine, and under the 60 s for which a client retries.
PATIENCE = 45


def until(what, look, seconds=PATIENCE):
    """Gives the first true result of `look()`."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.05)
    return found
