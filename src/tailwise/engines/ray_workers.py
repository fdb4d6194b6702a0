"""A `Map` over Ray actors: one for each core of the cluster, or one for each GPU."""

import operator
import os
import socket
import sys
import time
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError

from tailwise.errors import TailwiseError, TailwiseWarning, notice, require
from tailwise.mapped import packed, unpacked
from tailwise.tasks import Part, Result

QUEUED, AHEAD = 2, 8  # parts for each worker: handed to it, and out but not yet yielded
ATTEMPTS = 5
FIRST_REQUEST = {"GPU": 8, "CPU": 64}  # workers to ask of a cluster that has few or none
SECONDS_BETWEEN_LOOKS, TELL_AFTER, GIVE_UP_AFTER = 1.0, 60, 1800


def total(resource: str) -> int:
    return int(ray.cluster_resources().get(resource, 0))


class Worker:
    """It lasts for the run, and so do the models that its tasks load."""

    def start(self, pool: Path, resource: str) -> None:
        here = ray.get_runtime_context().get_node_id()
        nodes = [node for node in ray.nodes() if node["NodeID"] == here]
        os.environ["OMP_NUM_THREADS"] = str(max(_cores_for(resource, nodes), 1))
        self._number: int | None = None
        require(pool.is_dir(), f"{socket.gethostname()} does not see {pool}")

    def run(self, number: int, task: list[Any], part: bytes) -> bytes:
        """The result, any error, and the notices. The task is fetched once for all its parts."""
        result = failure = None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", TailwiseWarning)
            try:
                if number != self._number:
                    self._task, self._number = unpacked(ray.get(task[0])), number
                result = self._task(unpacked(part))
            except Exception as error:
                error.add_note(f"On {socket.gethostname()}: {traceback.format_exc()}")
                failure = error
        told = [str(one.message) for one in caught if one.category is TailwiseWarning]
        return packed((result, failure, told))


class Job(NamedTuple):
    place: int
    part: bytes
    attempts: int = 0


class Workers:
    """Those of one resource at a time, since a GPU's worker also holds its share of the cores.

    Ray could restart an actor, but its calls would then wait for a node that may never come back.
    So the parts of a lost worker go to those that are left.
    """

    def __init__(self, pool: Path, *, can_grow: bool) -> None:
        self._can_grow, self._parts_left = can_grow, 0
        self._pool, self._resource, self._numbers = pool, "", count()
        self._actor: Any = ray.remote(Worker)
        self._starting: dict[Any, Any] = {}
        self._loads: dict[Any, int] = {}  # of the workers that have started
        self._looked, self._staffed = 0.0, time.monotonic()

    def map(
        self,
        resource: str,
        task: Callable[[Part], Result],
        parts: Iterable[Part],
        *,
        threads: int = 1,
    ) -> Iterator[Result]:
        if resource != self._resource:
            self.stop()
        self._resource, self._staffed = resource, time.monotonic()
        self._loads = dict.fromkeys(self._loads, 0)
        call = next(self._numbers), [ray.put(packed(task))]
        jobs = (Job(place, packed(part)) for place, part in enumerate(parts))
        waiting: deque[Job] = deque()
        running: dict[Any, tuple[Job, Any]] = {}
        finished: dict[int, bytes] = {}
        parts_in_all = operator.length_hint(parts, sys.maxsize)
        for place in count():
            self._parts_left = parts_in_all - place
            while place not in finished:
                room = AHEAD * len(self._loads) + 1 - len(running) - len(finished)
                while len(waiting) < max(min(room, len(self._loads)), not (running or waiting)):
                    if (job := next(jobs, None)) is None:
                        break
                    waiting.append(job)
                if not (waiting or running):
                    return
                for worker in sorted(self._loads, key=self._loads.__getitem__):
                    if waiting and self._loads[worker] < QUEUED:
                        job = waiting.popleft()
                        running[worker.run.remote(*call, job.part)] = job, worker
                        self._loads[worker] += 1
                for reply in self._replies(list(running)):
                    job, worker = running.pop(reply)
                    try:
                        finished[job.place] = ray.get(reply)
                        if worker in self._loads:
                            self._loads[worker] -= 1
                    except RayError as error:
                        waiting.appendleft(self._lost(job, worker, error))
            result, failure, notices = unpacked(finished.pop(place))
            for message in notices:
                notice(message)
            if failure:
                raise failure
            yield result

    def _replies(self, calls: list[Any]) -> list[Any]:
        """Wait a moment for some of the calls to end. Meanwhile, take on workers."""
        if time.monotonic() > self._looked + SECONDS_BETWEEN_LOOKS:
            self._hire()
        every = [*calls, *self._starting]
        ray.wait(every, timeout=SECONDS_BETWEEN_LOOKS, fetch_local=False)
        ended = ray.wait(every, num_returns=len(every), timeout=0, fetch_local=False)[0]
        replies = [call for call in ended if call not in self._starting]
        for call in self._starting.keys() & ended:
            worker = self._starting.pop(call)
            try:
                ray.get(call)
                self._loads[worker] = 0
            except RayTaskError as error:
                raise TailwiseError(
                    f"A Ray worker cannot start: {str(error.cause).strip().splitlines()[-1]}. Each "
                    "node needs this tailwise, and the pool and its sources at the same paths."
                ) from None
            except RayError:
                continue
        return replies

    def _hire(self) -> None:
        """Nodes may come and go. What Ray cannot place yet, it places when it can.

        An autoscaler adds nodes only for workers that wait, so more are asked for than fit.
        """
        self._looked, resource = time.monotonic(), self._resource
        self._staffed = self._looked if self._loads else self._staffed
        unstaffed = self._looked - self._staffed
        lack = f"Ray has given no {resource} for"
        require(unstaffed < GIVE_UP_AFTER, f"{lack} 30 minutes. See `ray status`, and rerun.")
        if unstaffed > TELL_AFTER:
            notice(f"{lack} a minute. `ray status` shows what holds them.")
        wanted, cores = total(resource), _cores_for(resource, ray.nodes())
        if self._can_grow:
            wanted = max(2 * wanted, FIRST_REQUEST[resource])
        for _ in range(
            max(min(wanted, self._parts_left), 1) - len(self._loads) - len(self._starting)
        ):
            worker = self._actor.options(num_cpus=cores, num_gpus=int(resource == "GPU")).remote()
            self._starting[worker.start.remote(self._pool, resource)] = worker

    def _lost(self, job: Job, worker: Any, error: RayError) -> Job:
        cause = str(error).strip().splitlines()[0].rstrip(".")
        require(
            job.attempts + 1 < ATTEMPTS,
            f"A task was lost {ATTEMPTS} times: {cause}. If the nodes run out of memory, give Ray "
            "fewer CPUs on each, and rerun; finished work is kept.",
        )
        if self._loads.pop(worker, None) is not None:
            ray.kill(worker)
            notice("A Ray worker was lost. Its work goes to the others.")
        return job._replace(attempts=job.attempts + 1)

    def stop(self) -> None:
        for worker in [*self._loads, *self._starting.values()]:
            ray.kill(worker)
        self._loads, self._starting, self._looked = {}, {}, 0.0


def _cores_for(resource: str, nodes: list[dict[str, Any]]) -> int:
    """A worker's share of the cores on any of these nodes that has the resource."""
    held = [node["Resources"] for node in nodes if node["Alive"]]
    return int(min((n.get("CPU", 0) // n[resource] for n in held if n.get(resource)), default=1))
