"""Whole models, NumPy in and NumPy out, against TensorFlow and onnxruntime."""

import functools
import sys
from collections.abc import Iterator
from pathlib import Path

import sparsejit
from benchmarks import model_peers, timing
from benchmarks.subjects import Subject
from benchmarks.timing import Contender
from sparsejit.converter import serving

# One request, repeated, would keep its table rows in the cache and have only one set of sizes.
_REQUESTS = 8


def run(subject: Subject, scratch: Path) -> Iterator[timing.Result]:
    model = subject.load()
    peers = list(model_peers.peers(subject, model, scratch))
    for batch in subject.batches:
        work, requests = f"{subject.name}, batch {batch}", subject.requests([batch] * _REQUESTS)
        print(work, file=sys.stderr)
        try:
            for request in requests:
                model(request)
        except sparsejit.InputError as error:
            print(f"  left out, since the model rejects it: {error}", file=sys.stderr)
            continue
        ours = timing.rotation(functools.partial(model, request) for request in requests)
        contenders = [Contender("sparsejit", ours, "subject", serving.flat_parts)]
        for peer in peers:
            theirs = timing.rotation(map(peer.bind, requests))
            contenders.append(Contender(peer.name, theirs, outputs=peer.outputs))
        yield timing.measure(work, contenders, target=subject.target, period=len(requests))
