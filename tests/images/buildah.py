"""Builds and runs the compose file's services with buildah, in a network namespace that has only loopback."""

import json
import os
import shutil
import ssl
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.deploy.stack import environment, gateway_server, nginx, services
from tests.images import stand_in
from tests.programs import ROOT, program, started

# The stand-in, the wheels and the layers are kept here for the next run.
CACHE = Path(os.environ.get("IMAGES_CACHE", ROOT / ".images"))
AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"


def buildah(*arguments):
    return [program("buildah"), "--root", CACHE / "storage", "--runroot", CACHE / "run", *arguments]


def output(*arguments):
    return subprocess.check_output(buildah(*arguments), text=True).strip()


def repeated(flag, values):
    return [part for name, value in values.items() for part in (flag, f"{name}={value}")]


class Buildah(ExitStack):
    description = "buildah, on a stand-in for the base image"
    gateway_address = "127.0.0.1:8080"

    def __init__(self, variables, folder):
        super().__init__()
        assert os.geteuid() == 0, "With no Docker engine, make images must run as root."
        variables = variables | {"TORCH_INDEX_URL": stand_in.TORCH_INDEX}
        self._services, self._folder = services("docker/compose.cpu.yml", **variables), folder
        self._containers, self._processes, self._running = {}, {}, {}
        self._network = f"quadcal-{os.getpid()}"
        self.in_network = ["nsenter", f"--net=/run/netns/{self._network}"]

    def prepare(self):
        subprocess.run([program("ip"), "netns", "add", self._network], check=True)
        self.callback(subprocess.run, [program("ip"), "netns", "delete", self._network])
        subprocess.run([*self.in_network, program("ip"), "link", "set", "lo", "up"], check=True)
        stand_in.fetch_wheels(CACHE / "wheels")
        if stand_in.BASE not in output("images", "--format", "{{.Name}}:{{.Tag}}"):
            stand_in.make_base(CACHE / "base")
            container = output("from", "scratch")
            output("add", "--quiet", container, CACHE / "base", "/")
            output("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", container)
            output("commit", "--quiet", "--rm", "--format", "docker", container, stand_in.BASE)
            shutil.rmtree(CACHE / "base")
        self.callback(output, "rmi", "--prune")

    def build(self, name):
        """Build the image from its Dockerfile as it is. The settings for the build stay out of it."""
        recipe = self._services[name]["build"]
        # The models come from the hub as they would for this machine's user.
        hub = {key: value for key, value in os.environ.items() if key.startswith(("HF_HUB_", "HF_ENDPOINT"))}
        passing = stand_in.PIP | hub | {"SSL_CERT_FILE": AUTHORITIES}
        command = buildah("bud", "--pull-never", "--isolation", "chroot", "--format", "docker", "--layers")
        command += [*repeated("--env", passing), "--unsetenv", ",".join(passing)]
        command += ["-v", f"{CACHE / 'wheels'}:{stand_in.WHEELS}:ro"]
        command += ["-v", f"{ssl.get_default_verify_paths().cafile or AUTHORITIES}:{AUTHORITIES}:ro"]
        command += repeated("--build-arg", recipe.get("args", {}))
        command += ["-t", f"quadcal-{name}", "-f", recipe["dockerfile"], recipe["context"]]
        built = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert built.returncode == 0, built.stdout[-4000:]

    def start(self, name):
        """Start the service in a new container, and stop any earlier one. Only its volume is kept."""
        self.stop(name)
        self._running[name] = stack = self.enter_context(ExitStack())
        if name == "gateway":
            local = {"GATEWAY_LISTEN": self.gateway_address, "GATEWAY_API": "127.0.0.1:8000"}
            (folder := self._folder / name).mkdir()
            command = [*self.in_network, *nginx(gateway_server(self._services[name], **local), folder)]
        else:
            self._containers[name] = stack.enter_context(self._container(name))
            image = self._configuration(name)
            command = self._command(name, [*(image.get("Entrypoint") or []), *image["Cmd"]])
        # Its port is in another network namespace, and a server may drain for 25 s before it stops.
        server = started(command, None, self._folder / f"{name}.log", stop_seconds=35)
        self._processes[name] = stack.enter_context(server)

    def stop(self, name):
        if name in self._running:
            self._running.pop(name).close()

    def execute(self, name, *command):
        """Run a command in the service's container, as the image's user."""
        assert self._processes[name].poll() is None, self.log(name)[-3000:]
        return subprocess.run(self._command(name, command), capture_output=True, text=True)

    def health_check(self, name):
        return self._configuration(name)["Healthcheck"]["Test"]

    def log(self, name):
        return (self._folder / f"{name}.log").read_text()

    def _configuration(self, name):
        return json.loads(output("inspect", "--type", "image", f"quadcal-{name}"))["Docker"]["config"]

    @contextmanager
    def _container(self, name):
        container = output("from", "--pull-never", "--add-host", "worker:127.0.0.1", f"quadcal-{name}")
        try:
            root = Path(output("mount", container))
            for target, volume in self._volumes(name).items():
                # Docker gives a new volume the owner that the image's folder has.
                owner = (root / target.lstrip("/")).stat()
                volume.mkdir(exist_ok=True)
                os.chown(volume, owner.st_uid, owner.st_gid)
            yield container
        finally:
            output("rm", container)

    def _volumes(self, name):
        return {each["target"]: self._folder / each["source"] for each in self._services[name]["volumes"]}

    def _command(self, name, command):
        service = self._services[name]
        flags = ["--isolation", "chroot", "--cap-drop", ",".join(service["cap_drop"])]
        flags += repeated("--env", environment(service))
        for target, volume in self._volumes(name).items():
            flags += ["-v", f"{volume}:{target}"]
        if service.get("read_only"):
            # buildah cannot make the root read-only. The user's only other folders are temporary ones.
            (empty := self._folder / "empty").mkdir(exist_ok=True)
            flags += ["-v", f"{empty}:/home/quadcal:ro"]
        return [*self.in_network, *buildah("run", *flags, self._containers[name], "--", *command)]
