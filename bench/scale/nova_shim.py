"""Runs one of Debian's Nova programs on loopback: nova_shim.py api|conductor|scheduler|compute|manage ARG..."""
import nova.monkey_patch  # noqa: F401  It must come before any other part of Nova.

import importlib
import sys
from collections.abc import Callable, Iterable
from typing import Any

from oslo_utils import netutils

App = Callable[[dict[str, Any], Callable[..., Any]], Iterable[bytes]]


def pass_token(_: dict[str, str]) -> Callable[[App], App]:
    """A Paste filter. Without Keystone a request has no token, and the Glance client insists on one."""

    def wrap(app: App) -> App:
        def call(environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
            environ["nova.context"].auth_token = environ["HTTP_X_AUTH_TOKEN"]
            return app(environ, start_response)

        return call

    return wrap


if __name__ == "__main__":
    netutils.get_my_ipv4 = lambda: "127.0.0.1"  # the stock one probes a route to an outside address
    program = sys.argv.pop(1)
    sys.exit(importlib.import_module("nova.cmd." + program).main())
