"""Schemathesis against a real server: no 500, and every answer as the OpenAPI document says."""

import subprocess
import sys
from pathlib import Path

from quadcal.api.examples import FIT
from tests.servers import running_api

CONFORMING = "status_code", "content_type", "response_headers", "response_schema"
CHECKS = ",".join(["not_a_server_error", *(f"{part}_conformance" for part in CONFORMING)])


def test_generated_requests(scorer, tmp_path, request):
    with running_api(tmp_path / "store", scorer) as client:
        for example in FIT.values():
            client.post("/calibrators", json=example["value"]).raise_for_status()
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{client.base_url}/openapi.json"]
        command += [
            "--checks",
            CHECKS,
            "--seed",
            "1",
            "--max-examples",
            str(request.config.getoption("--fuzz")),
        ]
        command += [
            "--generation-database",
            "none",
            "--suppress-health-check",
            "all",
            "--request-timeout",
            "60",
        ]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        print(result.stdout)
        assert result.returncode == 0, result.stderr
        assert not [
            job
            for job in client.get("/jobs?limit=1000").json()["items"]
            if job["error"] and job["error"]["status"] == 500
        ]
