"""The requests that the benchmark makes, and how its models are chosen."""

import numpy as np
import pytest

import sparsejit
from benchmarks.odd_requests import HUGE_BATCH, VAST_ID, odd_requests
from benchmarks.recorded import as_bags, as_graph
from benchmarks.subjects import LONG_ROW, Subject, select
from sparsejit.converter import protos
from sparsejit.converter.ir import FLOAT32, INT64, STRING, Spec
from sparsejit.converter.ir.ops.records import Feature, parse
from sparsejit.converter.protos.examples import encode_example
from tests.cli import models

GRAPH = {"x": Spec(FLOAT32, (None, 1)), "edges": Spec(INT64, (2, None))}


def test_a_whole_name_selects_no_other():
    names = ["din", "deepctr_din", "text", "tfgnn_gatv2"]
    assert select(names, "din,gat") == ["din", "tfgnn_gatv2"]
    assert select(names, "") == names


def test_a_batch_of_graphs_is_their_disjoint_union():
    edges = np.array([[0, 1, 2, 2], [1, 2, 0, 1]])
    graph = as_graph({"x": np.float32([[5], [6], [7]]), "edges": edges}, GRAPH)
    union = graph.union(np.random.default_rng(0), 10)
    assert union["x"].ravel().tolist() == [5, 6, 7] * 10
    copies, ends = np.divmod(union["edges"], 3)
    assert (copies[0] == copies[1]).all() and len(set(copies[0])) > 5
    assert set(map(tuple, ends.T)) == set(map(tuple, edges.T))
    assert graph.with_many_edges(union)["edges"].shape == (2, len(ends.T) + LONG_ROW)


def test_ids_that_are_not_nodes_make_no_graph():
    assert as_graph({"x": np.ones((3, 1), np.float32), "edges": np.full((2, 4), 9)}, GRAPH) is None


@pytest.mark.parametrize("offsets", [[0, 1, 1], [0, 1, 1, 5]])
def test_bags_are_drawn_whole(offsets):
    request = {"x": np.arange(3.0), "ids": np.arange(10, 15), "offsets": np.array(offsets)}
    drawn = as_bags(request).draw(np.random.default_rng(0), 20)
    assert len(drawn["offsets"]) == 20 + len(offsets) - 3
    bags = [bag.tolist() for bag in np.split(drawn["ids"], drawn["offsets"][1:20])]
    assert bags == [[[10], [], [11, 12, 13, 14]][int(row)] for row in drawn["x"]]
    assert as_bags(request | {"offsets": np.array([2, 0, 1])}) is None


def test_odd_records(tmp_path):
    def function(records):
        return {"ids": parse(records, [Feature(b"ids", INT64, "ragged")])[0][0]}

    path = models.save(tmp_path / "m.sjit", function, records=Spec(STRING, (None,)))
    record = encode_example({"ids": [1, 2, 3, 4], "count": 4})
    subject = Subject("", path, lambda _, batch: {"records": np.array([record] * batch, object)})
    model = sparsejit.load(path)
    long, vast, huge = (x for _, x in odd_requests(subject, model, subject.requests([1])[0]))
    assert model(long)["ids"].tolist() == [1, 2, 3, 4] * (LONG_ROW // 4)
    count = protos.message_class("SequenceExample").FromString(*long["records"]).context.feature[1]
    assert count.value.int64_list.value == [LONG_ROW]
    assert model(vast)["ids"].tolist() == [VAST_ID, 2, 3, 4]
    assert len(huge["records"]) == HUGE_BATCH
