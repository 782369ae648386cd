"""`sparsejit serve`, which takes the flags of `tensorflow_model_server`."""

import dataclasses
import os
import sys
from pathlib import PurePath
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from sparsejit.cli import options
from sparsejit.converter.errors import Error
from sparsejit.server.settings import Settings

_SHORT_FORM_REST_PORT = 8501
_IGNORED = {
    "each request runs at once, by itself": """enable_batching batching_parameters_file
        enable_per_model_batching_parameters""",
    "see --threads": """rest_api_num_threads grpc_max_threads tensorflow_session_parallelism
        tensorflow_intra_op_parallelism tensorflow_inter_op_parallelism
        thread_pool_factory_config_file""",
    "versions load one at a time": "num_load_threads num_unload_threads",
    "a warm-up request runs until it has its program": "num_request_iterations_for_warmup",
    "the health service is always on": "enable_grpc_healthcheck_service",
    "a signature is judged by its inputs and outputs": "enable_signature_method_name_check",
    "it only tunes TensorFlow": """tensorflow_session_config_file platform_config_file
        per_process_gpu_memory_fraction flush_filesystem_caches enable_profiler mixed_precision
        remove_unused_fields_from_bundle_metagraph xla_cpu_compilation_enabled
        xla_gpu_compilation_enabled skip_initialize_tpu num_tflite_pools
        num_tflite_interpreters_per_pool""",
}
IGNORED = {name: why for why, names in _IGNORED.items() for name in names.split()}
REFUSED = {
    "use_alts_credentials": "ALTS is not supported: use --ssl_config_file",
    "prefer_tflite_model": "TensorFlow Lite models are not supported",
}
_SWITCHES = {field.name for field in dataclasses.fields(Settings) if field.type is bool}
_OFF = ("false", "0")


class WithTfServingFlags(TyperCommand):
    """TF Serving's switches are `--name`, `--name=true` or `--name=false`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = []
        for argument in args:
            flag, equals, value = argument.partition("=")
            name = flag[2:] if flag.startswith("--") else ""
            if name in IGNORED:
                print(f"sparsejit: note: {flag} is ignored: {IGNORED[name]}", file=sys.stderr)
            elif name in REFUSED:
                if value.lower() not in _OFF:
                    raise typer.BadParameter(REFUSED[name], param_hint=flag)
            else:
                own.append(f"{flag}=true" if name in _SWITCHES and not equals else argument)
        return super().parse_args(ctx, own)


def _flag(name: str, metavar: str, help: str, **more: Any) -> Any:
    return typer.Option(f"--{name}", metavar=metavar, help=help, **more)


def _switch(name: str, help: str) -> Any:
    def parse(text: str) -> bool:
        if str(text).lower() not in (*_OFF, "true", "1"):
            raise typer.BadParameter("it must be true or false")
        return str(text).lower() not in _OFF

    return _flag(name, "true|false", help, parser=parse)


def _port(name: str, help: str) -> Any:
    return _flag(name, "PORT", help, min=0, max=65535)


def serve(
    ctx: typer.Context,
    model: Annotated[
        str | None,
        typer.Argument(metavar="[MODEL]", help="A model, or a folder of its numbered versions."),
    ] = None,
    model_name: Annotated[
        str | None, _flag("model_name", "NAME", "By default that of MODEL, or else 'default'.")
    ] = None,
    model_base_path: Annotated[
        str, _flag("model_base_path", "DIR", "A folder of numbered versions.")
    ] = "",
    model_config_file: Annotated[
        str, _flag("model_config_file", "FILE", "Several models, as a ModelServerConfig.")
    ] = "",
    host: Annotated[
        str, _flag("host", "ADDRESS", "Where to listen. 0.0.0.0 is every interface.")
    ] = Settings.host,
    port: Annotated[int, _port("port", "For gRPC. 0 is none.")] = Settings.port,
    rest_api_port: Annotated[
        int | None, _port("rest_api_port", "For REST and metrics. 8501 with MODEL, or else none.")
    ] = None,
    grpc_socket_path: Annotated[
        str, _flag("grpc_socket_path", "FILE", "A UNIX socket for gRPC.")
    ] = "",
    grpc_channel_arguments: Annotated[
        str, _flag("grpc_channel_arguments", "NAME=VALUE,...", "Options of the gRPC server.")
    ] = "",
    ssl_config_file: Annotated[
        str | None, _flag("ssl_config_file", "FILE", "TLS for gRPC, as an SSLConfig.")
    ] = None,
    monitoring_config_file: Annotated[
        str, _flag("monitoring_config_file", "FILE", "Moves the metrics, or turns them off.")
    ] = "",
    rest_api_enable_cors_support: Annotated[
        str, _switch("rest_api_enable_cors_support", "Let any web page call the server.")
    ] = "false",
    enable_serialization_as_tensor_content: Annotated[
        str, _switch("enable_serialization_as_tensor_content", "Answer in tensor_content.")
    ] = "false",
    saved_model_tags: Annotated[
        str, _flag("saved_model_tags", "TAGS", "Which meta graph, if not the one to serve.")
    ] = "",
    device: options.Device = None,
    file_system_poll_wait_seconds: Annotated[
        float, _flag("file_system_poll_wait_seconds", "S", "Between looks for new versions.", min=0)
    ] = Settings.file_system_poll_wait_seconds,
    model_config_file_poll_wait_seconds: Annotated[
        float, _flag("model_config_file_poll_wait_seconds", "S", "0 reads it once.", min=0)
    ] = Settings.model_config_file_poll_wait_seconds,
    max_num_load_retries: Annotated[
        int, _flag("max_num_load_retries", "N", "For a version whose files do not change.", min=0)
    ] = Settings.max_num_load_retries,
    load_retry_interval_micros: Annotated[
        int, _flag("load_retry_interval_micros", "N", "Between those retries.")
    ] = Settings.load_retry_interval_micros,
    allow_version_labels_for_unavailable_models: Annotated[
        str, _switch("allow_version_labels_for_unavailable_models", "Label versions ahead.")
    ] = "false",
    enable_model_warmup: Annotated[
        str, _switch("enable_model_warmup", "Compile before a version takes traffic.")
    ] = "true",
    threads: Annotated[
        int, _flag("threads", "N", "How many requests run at once.", min=1)
    ] = Settings.threads,
    max_queue_length: Annotated[
        int, _flag("max_queue_length", "N", "How many more may wait.", min=0)
    ] = Settings.max_queue_length,
    max_body_bytes: Annotated[
        int, _flag("max_body_bytes", "N", "The largest request.", min=1)
    ] = Settings.max_body_bytes,
    max_nesting: Annotated[
        int, _flag("max_nesting", "N", "The most axes of an input.", min=1, max=64)
    ] = Settings.max_nesting,
    rest_api_timeout_in_ms: Annotated[
        int, _flag("rest_api_timeout_in_ms", "MS", "The longest that a REST call may take.", min=1)
    ] = Settings.rest_api_timeout_in_ms,
    grpc_timeout_in_ms: Annotated[
        int, _flag("grpc_timeout_in_ms", "MS", "The longest that a gRPC call may take.", min=1)
    ] = Settings.grpc_timeout_in_ms,
    plugin: options.Plugins = None,
) -> None:
    """Serve models to the clients of TF Serving, over REST and gRPC."""
    if model is not None and (model_base_path or model_config_file):
        raise typer.BadParameter("give only one of MODEL, --model_base_path, --model_config_file")
    if not (model or model_base_path or model_config_file):
        raise typer.BadParameter("give MODEL, --model_base_path or --model_config_file")
    if ssl_config_file == "":  # as from a variable that is not set
        raise typer.BadParameter("it names no file", param_hint="--ssl_config_file")
    if not host.strip():  # which would be every interface
        raise typer.BadParameter("it names no address", param_hint="--host")
    fields = {field.name for field in dataclasses.fields(Settings)}
    given = {name: x for name, x in ctx.params.items() if name in fields and x is not None}
    if model is not None:
        rest_port = 0 if ssl_config_file else _SHORT_FORM_REST_PORT  # REST would bypass TLS
        implied = {"model_name": _name_of(model), "rest_api_port": rest_port}
        given = implied | given | {"model_base_path": model}
    try:
        from sparsejit.server import running
    except ModuleNotFoundError as error:
        raise Error(f"serving needs {error.name}: pip install 'sparsejit[serve]'") from None
    running.serve(Settings(**given))


def _name_of(model: str) -> str:
    path = PurePath(model if "://" in model else os.path.abspath(model))
    return path.stem if path.suffix.lower() in (".sjit", ".onnx", ".pb", ".pbtxt") else path.name
