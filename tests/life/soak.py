"""Walks through tasks' lives on two replicas with S3 and PostgreSQL, and kills one of them at random.

It takes half an hour, or SOAK_MINUTES: `pytest --capture=no tests/life/soak.py`.
"""

import itertools
import os
import random
import threading
import time
from collections import Counter
from contextlib import ExitStack

import httpx

from quadcal.cli.launch import launch
from quadcal.store.opening import open_store
from quadcal.worker.app import create_worker
from tests.deploy.test_replicas import postgres, s3  # noqa: F401 (fixtures)
from tests.life.walk import Walk
from tests.servers import serving

STORE = "s3://bucket/soak"
STEPS_OF_A_TASK = 60


class Replicas(ExitStack):
    def __init__(self, arguments):
        super().__init__()
        self.arguments, self.counts, self.lock = arguments, Counter(), threading.Lock()
        self.replicas = [self.enter_context(launch(*arguments)) for _ in range(2)]
        self.bucket, self.stopped = open_store(STORE)._bucket, threading.Event()

    def request(self, method, url, **options):
        for _ in range(200):
            try:
                response = random.choice(self.replicas).client.request(method, url, timeout=300, **options)
            except httpx.ConnectError:
                time.sleep(0.1)
            except httpx.TransportError:
                self.counts["requests cut off"] += 1
            else:
                self.counts["requests"] += 1
                return response
        raise AssertionError("Neither replica answers.")

    def restart(self):
        with self.lock:
            self.replicas[index := random.randrange(2)].process.kill()
            self.counts["kills"] += 1
            self.replicas[index] = self.enter_context(launch(*self.arguments))

    def keep_killing(self):
        while not self.stopped.wait(random.uniform(2, 25)):
            self.restart()

    def contents(self, task_id):
        paths = [each["path"] for prefix in (task_id, "_jobs") for each in self.bucket.list(prefix).collect()]
        for path in paths:
            try:
                yield path, bytes(self.bucket.get(path).bytes())
            except FileNotFoundError:
                continue


def test_the_four_rules_hold_while_replicas_are_killed(postgres, s3, scorer):  # noqa: F811
    deadline, done = time.monotonic() + 60 * float(os.environ.get("SOAK_MINUTES", "30")), Counter()
    with (
        serving(create_worker(scorer)) as url,
        Replicas(("serve", "--store", STORE, "--database-url", postgres, "--worker-url", url)) as servers,
    ):
        (killer := threading.Thread(target=servers.keep_killing)).start()
        try:
            for seed, kind in enumerate(itertools.cycle(["classification", "multilabel"]), int(time.time())):
                walk = Walk(servers, f"t{seed}", kind, seed)
                while walk.done.total() < STEPS_OF_A_TASK and time.monotonic() < deadline:
                    walk.step()
                print(walk.task_id, kind, (done := done + walk.done).total(), "steps", dict(servers.counts))
                if time.monotonic() > deadline:
                    break
        finally:
            servers.stopped.set()
            killer.join()
    print(dict(done))
