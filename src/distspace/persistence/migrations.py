"""Each earlier format's packed content, rewritten as the next format's."""

from collections.abc import Callable
from typing import Any


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """The reader's schema and the encoder's columns become one schema."""
    read = content.pop("schema")
    if content.get("estimator") is None:
        return content
    parameters = dict(content["parameters"]["dict"])
    if parameters.get("loss") != "quantile":  # the level was stored though it had no effect
        parameters.pop("quantile", None)
    content["parameters"]["dict"] = list(map(list, parameters.items()))
    fitted = content["fitted"]["fields"]
    encoder = fitted["encoder"]["fields"]
    schema = {"columns": encoder.pop("columns"), "named": fitted.pop("named"), "separator": ","}
    if read is not None:
        fields = read["fields"]
        written = zip(schema["columns"]["tuple"], fields.pop("features")["tuple"], strict=True)
        for column, own in written:
            column["fields"] = own["fields"] | column["fields"]
        schema |= fields | {"target": fields["target"] | {"class": "table/column"}}
    encoder["schema"] = {"class": "table/schema", "fields": schema}
    return content


MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: _from_format_1}
