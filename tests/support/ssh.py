"""An OpenSSH server on 127.0.0.1 that accepts one temporary key."""

import os
import shlex
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.terminal import Terminal

SSHD_PATH = shutil.which("sshd", path=f"{os.environ.get('PATH', '')}:/usr/sbin")


@contextmanager
def start_ssh_server(directory):
    """Yield a function that runs a command over SSH on a pseudo-terminal."""
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / name], check=True)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # sshd requires this directory when it runs as root.
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (directory / "known").write_text(f"[127.0.0.1]:{port} {(directory / 'host.pub').read_text()}")
    server_options = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": directory / "host",
        "PidFile": "none",
        "UsePAM": "no",
    }
    server_options |= {
        "AuthorizedKeysFile": directory / "user.pub",
        "StrictModes": "no",
        "AuthenticationMethods": "publickey",
    }
    client_options = {
        "Port": port,
        "IdentityFile": directory / "user",
        "IdentitiesOnly": "yes",
        "IdentityAgent": "none",
    }
    client_options |= {"UserKnownHostsFile": directory / "known", "BatchMode": "yes"}

    def run_command(*arguments, **terminal_options):
        ssh_command = ["ssh", "-tt", *_format_flags(client_options), "127.0.0.1"]
        return Terminal(shlex.join(map(str, arguments)), command=ssh_command, **terminal_options)

    with subprocess.Popen(
        [SSHD_PATH, "-D", "-e", *_format_flags(server_options)], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            assert any("listening" in line for line in server.stderr), "the server did not start"
            yield run_command
        finally:
            server.terminate()


def _format_flags(options):
    config_flag = "-f" if "HostKey" in options else "-F"
    return [config_flag, os.devnull, *(f"-o{name}={value}" for name, value in options.items())]
