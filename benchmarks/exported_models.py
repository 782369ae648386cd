"""Models that other libraries train and export as ONNX. Each is left out if those are absent."""

import contextlib
import itertools
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.kernel_peers import optional
from benchmarks.subjects import Request, Subject

_TREES, _FEATURES, _TRAINING_ROWS = 500, 40, 20_000
_TABLES, _TABLE_ROWS, _WIDTH, _DENSE, _LONGEST_BAG = 3, 100_000, 16, 13, 20


def lightgbm(folder: Path) -> Subject | None:
    """A binary classifier of 500 trees, with LightGBM's other defaults and some missing values."""
    if not (library := optional("lightgbm")) or not (tools := optional("onnxmltools")):
        return None

    def draw(rng: np.random.Generator, batch: int) -> Request:
        x = rng.standard_normal((batch, _FEATURES), np.float32)
        return {"x": np.where(rng.random(x.shape) < 0.05, np.nan, x)}

    rng = np.random.default_rng(0)
    x = draw(rng, _TRAINING_ROWS)["x"]
    known = np.nan_to_num(x)
    signal = np.sin(2 * known[:, :20]).sum(1) + (known[:, 20:25] * known[:, 25:30]).sum(1)
    labels = (signal + rng.standard_normal(len(x)) > 0).astype(int)
    trained = library.LGBMClassifier(n_estimators=_TREES, random_state=0, n_jobs=1, verbose=-1)
    trained.fit(x, labels)
    types = [("x", tools.convert.common.data_types.FloatTensorType([None, _FEATURES]))]
    # With its ZipMap, onnxruntime would spend most of its time making dictionaries.
    model = tools.convert_lightgbm(trained, initial_types=types, zipmap=False)
    (path := folder / "lightgbm.onnx").write_bytes(model.SerializeToString())
    return Subject("lightgbm", path, draw)


def pytorch_dlrm(folder: Path, legacy: bool) -> Subject | None:
    """A DLRM on `nn.EmbeddingBag`, from the default exporter or from the one on TorchScript."""
    if not (torch := optional("torch")) or not (legacy or optional("onnxscript")):
        return None

    def draw(rng: np.random.Generator, batch: int) -> Request:
        request = {"dense": rng.random((batch, _DENSE), np.float32)}
        for table in range(_TABLES):
            sizes = rng.integers(1, _LONGEST_BAG, batch)
            request[f"ids_{table}"] = rng.integers(_TABLE_ROWS, size=sizes.sum())
            request[f"offsets_{table}"] = sizes.cumsum() - sizes
        return request

    name, example = "pytorch_dlrm" + "_legacy" * legacy, draw(np.random.default_rng(0), 8)
    axes = {key: {0: key if key.startswith("ids") else "batch"} for key in example}
    dense, *bags = ({0: torch.export.Dim(axis[0])} for axis in axes.values())
    sizes = {"dynamic_axes": axes} if legacy else {"dynamic_shapes": (dense, tuple(bags))}
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(sys.stderr):
        torch.onnx.export(
            _dlrm(torch).eval(),
            tuple(map(torch.from_numpy, example.values())),
            path := folder / f"{name}.onnx",
            input_names=list(example),
            output_names=["score"],
            dynamo=not legacy,
            **sizes,
        )
    return Subject(name, path, draw)


def _dlrm(torch: Any) -> Any:
    nn = torch.nn
    left, right = map(list, zip(*itertools.combinations(range(_TABLES + 1), 2), strict=True))

    class Dlrm(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            modes = itertools.islice(itertools.cycle(["sum", "sum", "mean"]), _TABLES)
            self.bags = nn.ModuleList(nn.EmbeddingBag(_TABLE_ROWS, _WIDTH, mode=m) for m in modes)
            self.bottom = nn.Sequential(nn.Linear(_DENSE, _WIDTH), nn.ReLU())
            self.top = nn.Sequential(nn.Linear(_WIDTH + len(left), 32), nn.ReLU(), nn.Linear(32, 1))

        def forward(self, dense: Any, *sparse: Any) -> Any:
            bottom = self.bottom(dense)
            pooled = [bag(*sparse[2 * i : 2 * i + 2]) for i, bag in enumerate(self.bags)]
            vectors = torch.stack([bottom, *pooled], 1)
            products = (vectors @ vectors.transpose(1, 2))[:, left, right]
            return torch.sigmoid(self.top(torch.cat([bottom, products], 1)))

    torch.manual_seed(0)
    return Dlrm()
