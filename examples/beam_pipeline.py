"""Score TFRecord files of tf.Example with Apache Beam.

    python examples/beam_pipeline.py --model m.sjit --input 'data/*.tfrecord' --output out/scores

Predictions go to OUTPUT-*.jsonl and bad records to OUTPUT-errors-*.jsonl. Beam keeps no order, so
each line carries its record, in base64. Every other option goes to Beam.
"""

import argparse
import base64
import json
from collections.abc import Sequence
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.ml.inference.base import PredictionResult, RunInference
from apache_beam.options.pipeline_options import PipelineOptions

from sparsejit.beam import ModelHandler


def plain(value: Any) -> Any:
    """For `json.dumps`: NumPy values and bytes, as `sparsejit run` writes them."""
    if not isinstance(value, bytes):
        return value.tolist() if isinstance(value, np.ndarray) else value.item()
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"b64": base64.b64encode(value).decode()}


def prediction_line(result: PredictionResult) -> str:
    record = base64.b64encode(result.example).decode()
    return json.dumps({"record": record, "outputs": result.inference}, default=plain)


def error_line(failure: tuple[PredictionResult, Any]) -> str:
    result, _ = failure
    record = base64.b64encode(result.example).decode()
    return json.dumps({"record": record, "error": str(result.inference)})


def fail(failure: tuple[Any, Any]) -> None:
    """A whole batch fails only through a fault of the model or the worker, so stop the job."""
    _, (_, error, _) = failure
    raise RuntimeError(error)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--model", required=True, help="a path that every worker can read")
    parser.add_argument("--signature")
    parser.add_argument("--input", required=True, help="a pattern of TFRecord files")
    parser.add_argument("--output", required=True, help="the start of the output files' names")
    own, for_beam = parser.parse_known_args(arguments)

    handler = ModelHandler(own.model, own.signature)
    with beam.Pipeline(options=PipelineOptions(for_beam)) as pipeline:
        predictions, errors = (
            pipeline
            | "Read" >> beam.io.ReadFromTFRecord(own.input)
            | "Score" >> RunInference(handler).with_exception_handling()
        )
        _ = (
            predictions
            | "Format" >> beam.Map(prediction_line)
            | "Write" >> beam.io.WriteToText(own.output, ".jsonl")
        )
        _ = (
            errors.failed_postprocessing[0]
            | "FormatErrors" >> beam.Map(error_line)
            | "WriteErrors" >> beam.io.WriteToText(f"{own.output}-errors", ".jsonl")
        )
        _ = errors.failed_inferences | "Fail" >> beam.Map(fail)


if __name__ == "__main__":
    main()
