"""Running a command in Linux namespaces of its own. That needs no privileges."""

import subprocess

import psutil
import pytest

UNSHARE = ["unshare", "--user", "--map-root-user", "--mount", "--net"]


def isolated(command, setup="true"):
    """The command, with only loopback to talk to, after the shell commands in `setup`."""
    script = f'ip link set lo up && {setup} && exec "$@"'
    wrapper = [*UNSHARE, "sh", "-c", script, "sh"]
    try:
        subprocess.run([*wrapper, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs Linux's user namespaces, `unshare` and `ip`")
    return [*wrapper, *map(str, command)]


def has_only_loopback():
    return [name for name, state in psutil.net_if_stats().items() if state.isup] == ["lo"]
