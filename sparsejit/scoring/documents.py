"""A JSON file: a TF Serving predict request, or a list of rows."""

import re
from typing import Any

from sparsejit.converter import serving
from sparsejit.converter.errors import InputError


class Document:
    """`rows` are a bare list's items or a request's instances, and None for a columnar request."""

    def __init__(self, text: str, name: str) -> None:
        self._text, self.name = text, name
        self._request: serving.PredictRequest | None = None
        self.rows: list[Any] | None = None
        self.is_list = bool(re.match(r"\s*\[", text))
        try:
            may_have_rows = self.is_list or '"instances"' in text
            body: Any = serving.parse_json(text, name) if may_have_rows else None
            if self.is_list:
                self.rows, self.signature = body, None
            elif _has_instances(body):
                self.rows, self.signature = body["instances"], body.get("signature_name") or None
            else:
                self.signature = self.request().signature
        except InputError as error:
            if "Extra data: line" in str(error):
                raise InputError(f"{error}. For JSON Lines, pass --input-format jsonl") from None
            raise

    def request(self) -> serving.PredictRequest:
        self._request = self._request or serving.parse_request(self._text, self.name)
        return self._request


def _has_instances(body: Any) -> bool:
    return (
        isinstance(body, dict)
        and body.keys() <= {"instances", "signature_name"}
        and isinstance(body.get("instances"), list)
        and isinstance(body.get("signature_name"), str | None)
    )


def named(row: Any, lone: str | None) -> Any:
    """A model with a `lone` input may be given its values bare."""
    is_bare = not isinstance(row, dict) or (lone not in row and {"indices", "values"} <= row.keys())
    return {lone: row} if lone and is_bare else row
