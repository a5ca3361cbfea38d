"""Keeping GDAL off the network. Many of its formats can name a URL, which it would fetch."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# GDAL has no switch for this, but curl gives up on a proxy of no known scheme before it connects.
OPTIONS = {
    "GDAL_HTTP_PROXY": "offline://",
    "GDAL_HTTPS_PROXY": "offline://",
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
}
ENVIRONMENT = threading.RLock()


@contextmanager
def no_exemptions() -> Iterator[None]:
    """Hide the list of hosts that curl would reach without its proxy."""
    with ENVIRONMENT:
        names = [name for name in ("no_proxy", "NO_PROXY") if name in os.environ]
        hidden = {name: os.environ.pop(name, "") for name in names}
        try:
            yield
        finally:
            os.environ.update(hidden)
