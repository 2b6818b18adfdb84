"""Making ops that have no CPU kernel."""

import json
import tempfile
from pathlib import Path

from paddle.base import libpaddle


def saved(value):
    if isinstance(value, list):
        return {"#": "0.a_array", "D": list(map(saved, value))}
    kind = {bool: "bool", int: "i32", float: "f32", str: "str"}[type(value)]
    return {"#": f"0.a_{kind}", "D": value}


def append(name, operands, types, **attrs):
    """Add an op by way of a program file, since a CPU build's API refuses to make it."""
    op = {
        "#": f"1.{name}",
        "A": [{"N": key, "AT": saved(value)} for key, value in attrs.items()],
        "I": [{"%": 0} for _ in operands],
        "O": [{"%": index + 1, "TT": {"#": "NULL"}} for index in range(len(types))],
        "OA": [],
    }
    program = libpaddle.pir.Program()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.json")
        libpaddle.serialize_pir_program(program, str(path), True, False, True)
        document = json.loads(path.read_text())
        document["program"]["regions"][0]["blocks"][0]["ops"] = [op]
        path.write_text(json.dumps(document))
        libpaddle.deserialize_pir_program(str(path), program)
    options = libpaddle.pir.CloneOptions(False, True, False)
    made = program.global_block().ops[0].clone(libpaddle.pir.IrMapping(), options)
    declared = len(made.get_input_names()), len(made.get_output_names()), {*made.get_attr_names()}
    assert (len(operands), len(types), {*attrs}) == declared, "it is not as Paddle declares it"
    for slot, value in zip(made.operands(), operands, strict=True):
        if value is not None:
            slot.set_source(value)
    for result, kind in zip(made.results(), types, strict=True):
        if kind is not None:
            result.set_type(kind)
    return made.results()
