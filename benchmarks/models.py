"""Whole models, NumPy in and NumPy out, against TensorFlow and onnxruntime."""

import functools
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import sparsejit
from benchmarks import model_peers, timing
from benchmarks.subjects import Request, Subject
from benchmarks.timing import Contender
from sparsejit.converter import serving

# One request, repeated, would keep its table rows in the cache and have only one set of sizes.
_REQUESTS, _REQUESTS_IF_SLOW = 8, 2


def _warmed(model: sparsejit.Model, requests: list[Request]) -> list[Request]:
    """The requests to rotate through, each of which has been run."""
    for count, request in enumerate(requests, 1):
        compilations, start = model.compilations, time.perf_counter()
        model(request)
        slow = time.perf_counter() - start > timing.SLOW_CALL and model.compilations == compilations
        if slow and count >= _REQUESTS_IF_SLOW:
            return requests[:count]
    return requests


def run(subject: Subject, scratch: Path) -> Iterator[timing.Result]:
    model = subject.load()
    peers = list(model_peers.peers(subject, model, scratch))
    for batch in subject.batches:
        work, requests = f"{subject.name}, batch {batch}", subject.requests([batch] * _REQUESTS)
        print(work, file=sys.stderr)
        try:
            requests = _warmed(model, requests)
        except sparsejit.InputError as error:
            print(f"  left out, since the model rejects it: {error}", file=sys.stderr)
            continue
        ours = timing.rotation(functools.partial(model, request) for request in requests)
        contenders = [Contender("sparsejit", ours, "subject", serving.flat_parts)]
        for peer in peers:
            theirs = timing.rotation(map(peer.bind, requests))
            contenders.append(Contender(peer.name, theirs, outputs=peer.outputs))
        yield timing.measure(work, contenders, target=subject.target, period=len(requests))
