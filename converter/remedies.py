"""The common reasons to refuse a node, and what a user can do about each."""

CHANGES_A_VARIABLE = "it changes a variable, and a signature must not"
CHANGES_A_TABLE = "it changes a table, and a signature must not"
CHANGES_STATE = "it changes a variable or a table, and a signature must not"
ADVANCES_A_SEED = f"{CHANGES_A_VARIABLE}: an answer depends on this state of a random generator"
TOUCHES_FILES = "it reads or writes files"
READS_NO_ASSET = "it reads a file other than the model's own assets"
RUNS_PYTHON = "it runs Python"
USES_THE_NETWORK = "it uses the network"
NOT_AN_INPUT = "the outputs need it, but it is not an input of the signature"
UNSET = "is neither in the checkpoint nor initialised"
MALFORMED = "malformed node"

_REGISTER = "sparsejit.register_op before loading (on the command line, with --plugin MODULE)"
_FOR_A_MISSING_OP = f"define the op with {_REGISTER}"
# Also for an op that is registered already, with a function that does not fit this node.
_FOR_ANY_OTHER = f"export the model without this use of the op, or define that use with {_REGISTER}"
_PASS_STATE = "export a signature that changes nothing, and takes and returns any state as tensors"
_REMEDIES = {
    ADVANCES_A_SEED: "export the model with training=False, or take the seed as an input",
    CHANGES_A_VARIABLE: _PASS_STATE,
    CHANGES_A_TABLE: _PASS_STATE,
    CHANGES_STATE: _PASS_STATE,
    TOUCHES_FILES: "export the model without it, and handle the files in the caller",
    READS_NO_ASSET: "save the file as a tf.saved_model.Asset, or pass its contents as an input",
    RUNS_PYTHON: "write that function in TensorFlow ops, or run it before or after the model",
    USES_THE_NETWORK: "make that call before the model, and pass its result as an input",
    NOT_AN_INPUT: "export the model with that placeholder among the signature's inputs",
    UNSET: "export a SavedModel with its variables and its tables' initialisers",
    MALFORMED: "export the model again",
}

BY_ROLE = {
    "input": "export the model with a tensor of a supported type in its place",
    "output": "export the model without it, or with a tensor of a supported type in its place",
    "opset": "export the model for an opset that is supported",
}


def for_reasons(reasons: str) -> list[str]:
    """What to do about an op that was refused for these. A missing op has none."""
    found = []
    for phrase, remedy in _REMEDIES.items():
        if phrase in reasons:
            found.append(remedy)
            reasons = reasons.replace(phrase, "")
    return list(dict.fromkeys(found)) or [_FOR_ANY_OTHER if reasons else _FOR_A_MISSING_OP]
