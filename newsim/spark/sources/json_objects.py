"""Parsing JSON text into flat objects, each with the path of the list that holds it. Runs on the executors."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

# The dotted keys of the nested lists that lead to an object. It is () for a top-level object.
ListPath = tuple[str, ...]
# The field that holds an item of a list of strings, and the one that holds an object's key in a keyed collection.
ITEM_FIELD, KEY_FIELD = "", "_key"

# Numbers stay text, so that no id is rounded.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: None, strict=False)
_DOCUMENT_START = re.compile(r"[^\s,\ufeff\x1e]")
_MONGODB_WRAPPERS = {"$oid", "$date", "$uuid", "$numberLong", "$numberInt", "$numberDouble", "$numberDecimal"}
_DIGIT = re.compile(r"\d")


@dataclass(slots=True)
class JsonObject:
    path: ListPath
    fields: dict[str, Any]  # scalars by dotted key; a list of strings is here too, joined
    lists: dict[str, list[Any]]
    parent: "JsonObject | None"
    row: int | None = None  # set when the object becomes a record


def parse_documents(text: str) -> list[Any]:
    """Parse any number of concatenated JSON values, or raise ValueError."""
    documents, index = [], 0
    while start := _DOCUMENT_START.search(text, index):
        try:
            document, index = _DECODER.raw_decode(text, start.start())
        except RecursionError:
            raise json.JSONDecodeError("nested too deeply", text, start.start()) from None
        documents.append(document)
    return documents


def find_embedded_objects(line: str, max_attempts: int = 100) -> Iterator[dict[str, Any]]:
    """Yield the complete objects inside a `line` that is not valid JSON."""
    for _, brace in zip(range(max_attempts), re.finditer(r"\{", line), strict=False):
        try:
            yield _DECODER.raw_decode(line, brace.start())[0]
        except (ValueError, RecursionError):
            continue


def _is_keyed_by_id(node: Any) -> bool:
    return type(node) is dict and bool(node) and all(map(_DIGIT.search, node))


def _convert_to_list(node: dict[str, Any], is_top_level: bool = False) -> list[Any] | None:
    """Return the records of an object that is really a table, as in pandas' layouts; else None."""
    names, rows = node.get("columns"), node.get("data", node.get("rows"))
    if type(names) is list and type(rows) is list and all(type(row) is list for row in rows):
        return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    values = node.values()
    if type(next(iter(values), None)) not in (dict, list):
        return None
    if _is_keyed_by_id(node) and all(type(value) in (dict, list) for value in values):
        return [
            {KEY_FIELD: key} | item if type(item) is dict else item
            for key, value in node.items()
            for item in (value if type(value) is list else [value])
        ]
    if len(node) > 1 and all(map(_is_keyed_by_id, values)):
        indices = dict.fromkeys(index for column in values for index in column)
        return [{name: column.get(index) for name, column in node.items()} for index in indices]
    is_columns = is_top_level and all(type(value) is list and value and type(value[0]) is not dict for value in values)
    if is_columns and len(node) > 1 and len(set(map(len, values))) == 1:
        return [dict(zip(node, row, strict=True)) for row in zip(*values, strict=True)]
    return None


def _flatten_object(node: dict[str, Any], prefix: str, fields: dict[str, Any], lists: dict[str, list[Any]]) -> None:
    for key, value in node.items():
        while type(value) is dict and len(value) == 1 and not _MONGODB_WRAPPERS.isdisjoint(value):
            (value,) = value.values()
        if type(value) is dict:
            if (records := _convert_to_list(value)) is None:
                _flatten_object(value, f"{prefix}{key}.", fields, lists)
            else:
                lists[prefix + key] = records
        elif type(value) is list:
            lists[prefix + key] = value
            if value and all(item is None or type(item) is str for item in value):
                fields[prefix + key] = "\n".join(filter(None, value))
        else:
            fields[prefix + key] = value


def extend_path(path: ListPath, list_name: str) -> ListPath:
    """A list nested in itself, as replies are, has one path at every depth."""
    return path if path[-1:] == (list_name,) else (*path, list_name)


def walk_objects(documents: list[Any], header: Sequence[str] | None = None) -> Iterator[JsonObject]:
    """Yield every object and list item in `documents`, each before those that it holds.

    `header` names the items of records that are arrays.
    """
    stack: list[tuple[Iterator[Any], ListPath, JsonObject | None]] = [(iter(documents), (), None)]
    while stack:
        items, path, parent = stack.pop()
        for node in items:
            if header and type(node) is list and len(node) == len(header) and type(node[0]) not in (dict, list):
                node = dict(zip(header, node, strict=True))
            elif type(node) is dict and parent is None and (records := _convert_to_list(node, True)) is not None:
                node = records
            if type(node) is list:
                stack += [(items, path, parent), (iter(node), path, parent)]
                break
            if node is None:
                continue
            current = JsonObject(path, {}, {}, parent)
            _flatten_object(node if type(node) is dict else {ITEM_FIELD: node}, "", current.fields, current.lists)
            yield current
            if current.lists:
                stack.append((items, path, parent))
                stack += [(iter(v), extend_path(path, name), current) for name, v in reversed(current.lists.items())]
                break
