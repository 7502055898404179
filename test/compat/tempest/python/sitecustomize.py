"""Python loads this as Tempest starts."""

import types

from tempest.lib.common import ssh
from tempest.lib.services.network import subnets_client


def refuse_ssh(client: ssh.Client, *args: object, **kwargs: object) -> None:
    raise RuntimeError(f"No simulated guest is at {client.host}. Add this test to excluded.txt.")


# A simulated guest's address may be a stranger's on the machine's real network.
ssh.Client._get_ssh_connection = refuse_ssh

# Debian's Tempest sleeps for 10 s before it deletes any subnet, which Ferry does not need.
subnets_client.time = types.SimpleNamespace(sleep=lambda seconds: None)
