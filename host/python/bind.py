"""Writes two modules of the package from the C headers, so that neither can drift from them.

_abi.py   the constants, the structs and libtenter's functions for ctypes, and the parameters of every slot
ops.py    a typed function for each op

It reads only the plain C that the ABI allows itself. A pointer becomes an address, unless it is a text.
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

NUMBERS = {f"{sign}int{bits}_t": f"c_{sign}int{bits}" for sign in ("", "u") for bits in (32, 64)}
NUMBERS |= {"tn_status": "c_int32", "tn_dtype": "c_uint32", "int": "c_int", "double": "c_double"}

# What the headers say of ops only in words: the parameters that may be left out, and the results that may be absent.
DEFAULTS = dict.fromkeys(["bias", "weights", "positions", "residual", "k", "v"], "None")
DEFAULTS |= {"flags": "0", "layout": "OUT_IN", "smoothing": "0.0", "padding_row": "NO_ROW"}
MAY_GIVE_NONE = {"total", "gradient_of"}


@dataclass
class Declaration:
    name: str
    type: str  # without const and spaces, such as tn_tensor**; a function's is that of its result
    length: str = ""  # of an array
    parameters: list[Declaration] | None = None  # of a function
    comment: str = ""
    constant: bool = False


def declarations(text: str) -> Iterator[Declaration]:
    """Of one statement, such as `int64_t heads, *rows`, or of a function or a pointer to one."""
    text = re.sub(r"\s*TN_PRINTF\(.*?\)", "", " ".join(text.split()))
    if function := re.fullmatch(r"([^(]*?)(?:\(\*(\w+)\)|(\w+))\((.*)\)", text):
        (result,) = declarations(f"{function[1]} {function[2] or function[3]}")
        # A format is only ever given one text.
        listed = function[4].replace("...", "char *text").split(",") if function[4] != "void" else []
        result.parameters = [next(declarations(parameter)) for parameter in listed]
        yield result
        return
    base, rest = re.findall(r"(\w+)(.*)", re.sub(r"\b(const|struct)\b", "", text))[0]
    for stars, name, length in re.findall(r"([* ]*)(\w+)(?:\[(\w+)\])?", rest):
        yield Declaration(name, base + "*" * stars.count("*"), length, constant=bool(re.search(r"\bconst\b", text)))


def members(body: str) -> Iterator[Declaration]:
    """Each with the comment that stands above it."""
    statement, comment = "", ""
    for line in body.splitlines():
        code, _, remark = line.partition("//")
        if not code.strip():
            comment = f"{comment} {remark.strip()}".strip() if remark else ""
        statement += code
        if ";" in code:
            for member in declarations(statement.partition(";")[0]):
                member.comment = comment
                yield member
            statement, comment = "", ""


def constants(source: str) -> dict[str, int]:
    source = re.sub(r"//.*", "", source)
    defined = re.findall(r"(?m)^#define (TN_\w+) (?:UINT64_C\()?(\d\w*)\)?$", source)
    found = {name: int(value, 0) for name, value in defined}
    for body in re.findall(r"\benum \{(.*?)\}", source, re.DOTALL):
        value = -1
        for name, number, shift in re.findall(r"(\w+)(?: = (-?\d+)(?: << (\d+))?)?", body):
            value = found[name] = int(number) << int(shift or 0) if number else value + 1
    return found


def ctype(it: Declaration) -> str:
    pointer = "c_char_p" if it.type == "char*" else "c_void_p"
    base = pointer if "*" in it.type else "None" if it.type == "void" else NUMBERS.get(it.type, it.type)
    if it.parameters is not None:
        return f"CFUNCTYPE({', '.join([base, *map(ctype, it.parameters)])})"
    return f"{base} * {it.length}" if it.length else base


def python_type(c_type: str) -> str:
    return "float" if c_type == "double" else "int" if c_type in NUMBERS else c_type


def abi_module(source: str, structs: dict[str, list[Declaration]], defines: list[str]) -> Iterator[str]:
    yield '"""Written by bind.py from the C headers."""'
    yield f"from ctypes import CFUNCTYPE, Structure, c_char_p, c_void_p, {', '.join(sorted(set(NUMBERS.values())))}"
    yield "from typing import Any\n"
    yield from (f"{name} = {value!r}" for name, _, value in (define.partition("=") for define in defines))
    yield from (f"{name} = {value}" for name, value in constants(source).items())
    for name, fields in structs.items():
        yield f"\nclass {name}(Structure):"
        plain = [it for it in fields if it.parameters is None and not it.length and "*" not in it.type]
        yield from (f"    {it.name}: {python_type(it.type)}" for it in plain)
        yield f"    _fields_ = [{', '.join(f'({it.name!r}, {ctype(it)})' for it in fields)}]"
    yield "\nFUNCTIONS: dict[str, Any] = {"
    for text in re.findall(r"(?m)^TN_EXPORT (.*?);", source, re.DOTALL):
        yield from (f"    {it.name!r}: {ctype(it)}," for it in declarations(text))
    yield "}\n# By its id, each table's struct, and the type and the name of what each slot gets after `self`."
    yield "TABLES: dict[str, tuple[Any, dict[str, list[tuple[str, str]]]]] = {"
    for name, table_id in re.findall(r'_TABLE \{sizeof\((\w+)\), "(.*)"\}', source):
        slots = {it.name: [(p.type, p.name) for p in it.parameters[1:]] for it in structs[name] if it.parameters}
        yield f"    {table_id!r}: ({name}, {slots}),"
    yield "}"


class Op:
    """The source of one op's function."""

    def __init__(self, op: Declaration, structs: dict[str, list[Declaration]]) -> None:
        self.op, self.structs = op, structs
        self.parameters: list[tuple[str, str]] = []  # with their annotations
        self.keywords: list[str] = []
        self.outputs: list[tuple[str, str, str]] = []  # what makes room for each, its value and its annotation
        self.given = (op.parameters or [])[1:]
        self.arguments = [self.argument(it) for it in self.given]

    def take(self, name: str, annotation: str, conversion: str = "{}") -> str:
        self.parameters.append((name, annotation))
        return conversion.format(name)

    def argument(self, it: Declaration) -> str:
        """What C is given for it. A parameter of the function, or a result, may come of it too."""
        base = it.type.rstrip("*")
        if it.name in ("rank", "groups"):
            lists = [p.name for p in self.given if p.constant and p.type in ("int64_t*", "tn_tensor**")]
            return f"_length({', '.join(lists)})"
        if it.type in NUMBERS:
            return self.take(it.name, python_type(it.type), "float({})" if base == "double" else "_index({})")
        if it.type == "tn_tensor*" and it.name in DEFAULTS:
            return self.take(it.name, "Operand | None", "None if {0} is None else _handle(call, {0})")
        if it.type == "tn_tensor*":
            return self.take(it.name, "Operand", "_handle(call, {})")
        if it.type == "char*":
            return self.take(it.name, "str", "{}.encode()")
        if it.type == "tn_batch*":
            return self.take(it.name, "Batch", "{}._address(call)")
        if it.type == "tn_random*":
            return self.take(it.name, "Random", "byref({}._stream)")
        if base in NUMBERS and it.constant:
            return self.take(it.name, "Sequence[int]", f"_array(ctypes.{NUMBERS[base]}, {{}})")
        if it.type == "tn_tensor**" and it.constant:
            return self.take(it.name, "Sequence[Operand]", "_array(ctypes.c_void_p, [_handle(call, x) for x in {}])")
        if it.constant:
            return f"byref(_abi.{base}({', '.join(self.members_of(base))}))"
        if base in NUMBERS:
            self.outputs.append((f"{it.name} = ctypes.{NUMBERS[base]}()", f"{it.name}.value", python_type(base)))
        else:
            self.outputs.append((f"{it.name} = ctypes.c_void_p()", f"_result(call, {it.name}.value)", "Tensor"))
        return f"byref({it.name})"

    def members_of(self, struct: str) -> Iterator[str]:
        """They become keywords, and are zero by default as in C."""
        yield f"size=ctypes.sizeof(_abi.{struct})"
        for it in self.structs[struct][1:]:
            if it.type == "tn_tensor*":
                self.keywords.append(f"{it.name}: Operand | None = None")
                yield f"{it.name}=None if {it.name} is None else _handle(call, {it.name})"
            elif it.type in NUMBERS:
                self.keywords.append(f"{it.name}: {'tuple[int, ...]' if it.length else python_type(it.type)} = ")
                self.keywords[-1] += "()" if it.length else "0"
                yield f"{it.name}={it.name}"

    def lines(self) -> Iterator[str]:
        signature: list[str] = []
        for name, annotation in reversed(self.parameters):
            optional = name in DEFAULTS and "Sequence" not in annotation and all("=" in later for later in signature)
            optional = optional and (DEFAULTS[name] != "None" or "None" in annotation)
            signature.insert(0, f"{name}: {annotation}" + (f" = {DEFAULTS[name]}" if optional else ""))
        signature += ["*", *self.keywords] if self.keywords else []
        results = [("_result(call, made)", "Tensor")] + [output[1:] for output in self.outputs]
        if self.op.type == "tn_status":
            results = [("_check(made)", "None")]
        elif self.op.name in MAY_GIVE_NONE:
            results = [("_result(call, made) if made else None", "Tensor | None")]
        returns = ", ".join(annotation for _, annotation in results)
        returns = f"tuple[{returns}]" if self.outputs else returns
        yield f"\ndef {self.op.name}({', '.join(signature)}) -> {returns}:"
        yield f"    {self.op.comment or 'See tenter/ops.h.'!r}"
        yield "    call = _current()"
        yield from (f"    {output[0]}" for output in self.outputs)
        yield f"    made = call.ops.{self.op.name}({', '.join(['call.instance', *self.arguments])})"
        yield f"    return {', '.join(value for value, _ in results)}"


OPS_PREAMBLE = '''"""The differentiable ops, for use inside a hook. Written by bind.py from tenter/ops.h."""
import ctypes
from collections.abc import Sequence
from ctypes import byref
from operator import index as _index

from . import _abi
from ._batch import Batch
from ._call import array as _array, check as _check, current as _current, length as _length
from ._context import Random
from ._tensor import Operand, Tensor, handle as _handle, result as _result
'''


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("headers", nargs="+", type=Path)
    parser.add_argument("--output", required=True, type=Path)
    parser.add_argument("--define", action="append", default=[], metavar="NAME=TEXT")
    options = parser.parse_args()
    texts = {header.name: header.read_text() for header in options.headers}
    source = "\n".join(texts.values())
    bodies = re.findall(r"(?m)^typedef struct (\w+) \{(.*?)^\} \1;", source, re.DOTALL)
    structs = {name: list(members(body)) for name, body in bodies}
    ops = [OPS_PREAMBLE, *(f"{name[3:]} = {value}" for name, value in constants(texts["ops.h"]).items())]
    ops += [line for op in structs["tn_ops"][1:] for line in Op(op, structs).lines()]
    (options.output / "_abi.py").write_text("\n".join(abi_module(source, structs, options.define)) + "\n")
    (options.output / "ops.py").write_text("\n".join(ops) + "\n")


if __name__ == "__main__":
    main()
