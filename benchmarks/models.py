"""Whole models, NumPy in and NumPy out, against TensorFlow and onnxruntime."""

import functools
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import sparsejit
from benchmarks import model_peers, targets, timing
from benchmarks.kernel_peers import on_cpu
from benchmarks.subjects import Request, Subject
from benchmarks.timing import Contender
from sparsejit.converter import serving

# One request, repeated, would keep its table rows in the cache and have only one set of sizes.
_REQUESTS, _REQUESTS_IF_SLOW = 8, 2
_SETTLING_SECONDS, _MOST_SETTLING_ROUNDS = 1, 5


def _warmed(model: sparsejit.Model, requests: list[Request]) -> list[Request]:
    """The requests to rotate through, each of which has been run."""
    for count, request in enumerate(requests, 1):
        compilations, start = model.compilations, time.perf_counter()
        model(request)
        slow = time.perf_counter() - start > timing.SLOW_CALL and model.compilations == compilations
        if slow and count >= _REQUESTS_IF_SLOW:
            return requests[:count]
    return requests


def settle(model: sparsejit.Model, requests: Sequence[Request]) -> None:
    """Repeat the requests until they bring no more programs."""
    for _ in range(_MOST_SETTLING_ROUNDS):
        before, end = model.compilations, time.monotonic() + _SETTLING_SECONDS
        while time.monotonic() < end:
            for request in requests:
                model(request)
        model._session.wait_for_programs()
        if model.compilations == before:
            return


def _contender(
    name: str, model: sparsejit.Model, requests: list[Request], role: timing.Role
) -> Contender:
    calls = timing.rotation(functools.partial(model, request) for request in requests)
    return Contender(name, calls, role, serving.flat_parts)


def run(subject: Subject, scratch: Path, batches: Sequence[int] = ()) -> Iterator[timing.Result]:
    model = subject.load()
    peers = list(model_peers.peers(subject, model, scratch))
    goals = targets.SPEED.get(subject.name, {})
    on_host = None if on_cpu() else subject.load(device="cpu")
    for batch in batches or goals or subject.batches:
        work, requests = f"{subject.name}, batch {batch}", subject.requests([batch] * _REQUESTS)
        print(work, file=sys.stderr)
        try:
            requests = _warmed(model, requests)
        except sparsejit.InputError as error:
            print(f"  left out, since the model rejects it: {error}", file=sys.stderr)
            continue
        settle(model, requests)
        contenders = [_contender("sparsejit", model, requests, "subject")]
        if on_host:
            settle(on_host, requests)
            contenders.append(_contender("sparsejit on the CPU", on_host, requests, "variant"))
        for peer in peers:
            judged = not peer.on_our_export or subject.name in targets.AGAINST_EXPORT
            theirs = timing.rotation(map(peer.bind, requests))
            role: timing.Role = "peer" if judged else "variant"
            contenders.append(Contender(peer.name, theirs, role, peer.outputs))
        target = None if on_host else goals.get(batch)
        yield timing.measure(work, contenders, target=target, period=len(requests))
