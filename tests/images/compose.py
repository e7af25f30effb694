"""Builds and runs the compose file's services with a Docker engine."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack

from quadcal.cli.launch import free_port
from tests.programs import ROOT

FILES = ("docker-compose.yml", "docker/compose.cpu.yml", "tests/images/offline.yml")


def has_engine():
    commands = ["docker", "compose", "version"], ["docker", "info"]
    return shutil.which("docker") and all(
        subprocess.run(command, capture_output=True).returncode == 0 for command in commands
    )


class Compose(ExitStack):
    description = "Docker Compose"
    in_network = ()

    def __init__(self, variables, folder):
        super().__init__()
        self.gateway_address = f"127.0.0.1:{free_port()}"
        self._variables = (
            {"TORCH_INDEX_URL": ""} | dict(os.environ) | variables | {"GATEWAY_PUBLISH": self.gateway_address}
        )
        # A project of its own, so that removing its volumes never touches those of a real deployment.
        self._project = f"quadcal-check-{os.getpid()}"

    def prepare(self):
        self._output("config", "--quiet")
        self.callback(self._compose, "down", "--volumes", "--rmi", "local")

    def build(self, name):
        self._output("build", name)

    def start(self, name):
        self._output("up", "--detach", "--no-deps", "--force-recreate", name)

    def stop(self, name):
        self._output("stop", name)

    def execute(self, name, *command):
        return self._compose("exec", "-T", name, *command)

    def health_check(self, name):
        command = ["docker", "inspect", "--format", "{{json .Config.Healthcheck.Test}}"]
        return json.loads(subprocess.check_output([*command, self._output("ps", "--quiet", name).strip()]))

    def log(self, name):
        return self._output("logs", name)

    def _compose(self, *arguments):
        command = ["docker", "compose", "--project-name", self._project, "--env-file", os.devnull]
        command += [part for file in FILES for part in ("-f", file)]
        return subprocess.run(
            [*command, *arguments], cwd=ROOT, env=self._variables, capture_output=True, text=True
        )

    def _output(self, *arguments):
        result = self._compose(*arguments)
        assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
        return result.stdout
