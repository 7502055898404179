"""Debian's Tempest sleeps for 10 s before it deletes any subnet, which Ferry does not need. Python loads this at start."""

import types

from tempest.lib.services.network import subnets_client

subnets_client.time = types.SimpleNamespace(sleep=lambda seconds: None)
