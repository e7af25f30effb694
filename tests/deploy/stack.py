"""The compose files as Compose reads them, and real nginx with the shipped configuration."""

import json
import os
import re
import subprocess
from contextlib import contextmanager

import httpx

from quadcal.cli.launch import free_port
from tests.programs import ROOT, program, started


def configuration(*files, **variables):
    command = [program("docker-compose"), "--env-file", os.devnull, "-f", "docker-compose.yml"]
    command += [part for file in files for part in ("-f", file)]
    result = subprocess.run(
        [*command, "config", "--format", "json"],
        cwd=ROOT,
        env=os.environ | variables,
        capture_output=True,
        check=True,
    )
    assert not result.stderr
    return json.loads(result.stdout)


def services(*files, **variables):
    return configuration(*files, **variables)["services"]


def environment(service, **local):
    """As the container would have it, but for addresses, which are on loopback here."""
    return {name: value for name, value in service["environment"].items() if value is not None} | local


def gateway_server(service, **local):
    """The shipped template, filled in as nginx's image does it."""
    values = environment(service, **local)
    template = (ROOT / service["volumes"][0]["source"]).read_text()
    return re.sub(r"\$\{(\w+)\}", lambda found: values[found[1]], template)


def nginx(servers, folder):
    """The command that runs nginx with those servers, and with all its files in that folder."""
    paths = "".join(
        f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    user = "user root;" if os.geteuid() == 0 else ""  # some builds look for a group that Debian lacks
    main = (
        f"{user} daemon off; master_process off; pid {folder}/pid; events {{}} http {{ {paths}\n{servers} }}"
    )
    (folder / "nginx.conf").write_text(main)
    return [program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]


@contextmanager
def gateway(service, api_url, folder):
    port = free_port()
    local = {"GATEWAY_LISTEN": f"127.0.0.1:{port}", "GATEWAY_API": api_url.removeprefix("http://")}
    server = gateway_server(service, **local, GATEWAY_LOG=str(folder / "access.log"))
    with (
        started(nginx(server, folder), port, folder / "error.log"),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        yield client
