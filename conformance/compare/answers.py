"""What became of one request, whether sparsejit or an oracle ran it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.ir import Array
from sparsejit.converter.ir.graph import Keys


@dataclass(frozen=True)
class Answer:
    """
    | status | meaning |
    |---|---|
    | answered | `outputs` holds arrays by flat name, with strings as `bytes` objects |
    | rejected | it raised for this request |
    | unavailable | it cannot run this model here, whatever the request |
    | crashed | it died, timed out, or raised something that it never should |
    """

    status: Literal["answered", "rejected", "unavailable", "crashed"]
    outputs: Mapping[str, Array] = field(default_factory=dict)
    message: str = ""
    keys: Mapping[str, Keys] = field(default_factory=dict)  # of an oracle's lists of maps

    @property
    def ran(self) -> bool:
        return self.status in ("answered", "rejected")


def answer_of(run: Callable[[], Mapping[str, Array]]) -> Answer:
    """What comes of running a piece of sparsejit."""
    try:
        return Answer("answered", run())
    except InputError as error:
        return Answer("rejected", message=str(error))
    except ModelError as error:
        return Answer("unavailable", message=str(error))
    except Exception as error:
        return Answer("crashed", message=f"{type(error).__name__}: {error}")
