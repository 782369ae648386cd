"""Ways to damage bytes, protobuf messages and JSON. Each takes a `random.Random`."""

import contextlib
import json

NUMBERS = [0, 1, -1, -2, 2, 3, 7, 20, 101, 2**31 - 1, 2**40, 2**62, 2**63 - 1]
TEXTS = ["", "^", ":", "a:b:c", "x:99", "\0", "../x", "Identity", "Placeholder", "RestoreV2"]
JSON_VALUES = [
    *NUMBERS,
    *(None, True, 1.5, 1e308, 10**30, float("nan"), "", "pad", "einsum", "\ud800", "1e999"),
    *([], [[]], [None], [0] * 99, [[1], [2, 3]], {}, {"b64": "?"}, {"b64": 1}, {"float": "?"}),
]


def mutate_bytes(data, rng):
    at = rng.randrange(len(data) + 1)
    head, tail = data[:at], data[at:]
    match rng.randrange(8):
        case 0:
            return head
        case 1:
            return head + rng.randbytes(rng.randint(1, 4)) + tail
        case 2:
            return head + tail[rng.randint(1, 16) :]
        case 3:
            return head + b"\xff" * 8 + b"\x7f" + tail[9:]  # the largest int64, as a varint
        case 4:
            return head + data[rng.randrange(len(data) + 1) :][: rng.randint(1, 64)] + tail
    return head + bytes(byte ^ 1 << rng.randrange(8) for byte in tail[:1]) + tail[1:]


def mutate_message(message, rng):
    """Change one field deep inside, keeping the encoding valid so as to get past the parser."""
    fields = message.ListFields()
    if not fields or rng.random() < 0.05:
        field = rng.choice(message.DESCRIPTOR.fields or [None])
        value = field and getattr(message, field.name)
    else:
        field, value = rng.choice(fields)
    if field is None:
        return
    if rng.random() < 0.08 or (field.is_repeated and not value):
        message.ClearField(field.name)
    elif field.is_repeated:
        key = rng.choice(sorted(value)) if hasattr(value, "keys") else rng.randrange(len(value))
        if rng.random() < 0.1:
            del value[key]
        elif hasattr(value[key], "ListFields"):
            mutate_message(value[key], rng)
        else:
            with contextlib.suppress(ValueError):
                value[key] = _other_value(value[key], rng)
    elif field.message_type:
        mutate_message(value, rng)
    else:
        with contextlib.suppress(ValueError):  # out of the field's range
            setattr(message, field.name, _other_value(value, rng))


def _other_value(value, rng):
    if isinstance(value, bytes):
        return mutate_bytes(value, rng)
    if isinstance(value, str):
        return rng.choice([*TEXTS, value[:-1], value + "_1", value + ":1"])
    return not value if isinstance(value, bool) else rng.choice(NUMBERS)


def mutate_nodes(nodes, rng):
    """Move an edge, swap an op or change an attribute, among TensorFlow's or ONNX's nodes."""
    node, other = rng.choice(nodes), rng.choice(nodes)
    op, attrs = ("op", node.attr.values()) if hasattr(node, "op") else ("op_type", node.attribute)
    choice = rng.random()
    if choice < 0.4 and node.input and other.input:
        node.input[rng.randrange(len(node.input))] = rng.choice(other.input)
    elif choice < 0.55:
        setattr(node, op, getattr(other, op))
    elif choice < 0.9 and attrs:
        named = [node.attr[key] for key in sorted(node.attr)] if op == "op" else list(attrs)
        mutate_message(rng.choice(named), rng)
    else:
        mutate_message(node, rng)


def mutate_json(text, rng):
    """Drop one member, or replace it with an odd value or with another member."""
    tree = json.loads(text)
    members = list(_members(tree))
    parent, key = rng.choice(members)
    choice = rng.random()
    if choice < 0.15:
        del parent[key]
    elif choice < 0.6:
        parent[key] = rng.choice(JSON_VALUES)
    else:
        alike = [p[k] for p, k in members if choice > 0.9 or type(p[k]) is type(parent[key])]
        parent[key] = json.loads(json.dumps(rng.choice(alike)))
    return json.dumps(tree).encode()


def _members(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from _members(value)
