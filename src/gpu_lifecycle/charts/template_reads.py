"""This module finds which values a Go template reads, from its text and whichever branch a render would take.

It follows a value through `with`, variables and the functions that look up a key. A value that goes anywhere else,
as to `toYaml`, `range` or `include`, counts as used whole, so that in doubt every key below it counts as read.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

Key = tuple[str, ...]
# What an expression stands for: a text literal, or the values that it may be.
_Operand = str | frozenset[Key]
_NO_VALUE: frozenset[Key] = frozenset()

_QUOTED = r""""(?:[^"\\\n]|\\.)*+"|`[^`]*+`|'(?:[^'\\\n]|\\.)*+'"""
_ACTION = re.compile(rf"""\{{\{{-?\s*+(?:/\*.*?\*/\s*-?|((?:{_QUOTED}|[^"`'{{}}])*+))\}}\}}""", re.DOTALL)
_TOKEN = re.compile(rf"{_QUOTED}|\)[\w.]*|:=|[(|=]|[\w.$]+")
_CHOOSERS = ("and", "coalesce", "deepCopy", "default", "or", "required", "ternary")  # They return an argument.
_TESTS = ("empty", "eq", "kindIs", "kindOf", "ne", "not", "typeIs", "typeOf")
_LOOKUPS = ("get", "hasKey", "index")


@dataclass
class Reads:
    """These are the keys that templates name, and those of them below which any key may matter."""

    named: set[Key] = field(default_factory=set)
    whole: set[Key] = field(default_factory=set)


def reads_of(templates: Iterable[str]) -> Reads:
    reads = Reads()
    for text in templates:
        _Scanner(reads).scan(text)
    return reads


class _Scanner:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self._dots = [_NO_VALUE]  # What `.` is in each open block.
        self._variables: dict[str, frozenset[Key]] = defaultdict(frozenset)

    def scan(self, text: str) -> None:
        for action in _ACTION.findall(text):
            self._take(_TOKEN.findall(action))

    def _take(self, tokens: Sequence[str]) -> None:
        match tokens:
            case ["end"]:
                self._dots = self._dots[:-1] or [_NO_VALUE]
            case ["else", *rest]:
                self._take(["end"])
                self._take(rest or ["if"])
            case ["if", *rest]:
                self._assigned(rest)
                self._dots.append(self._dots[-1])
            case ["with", *rest]:
                self._dots.append(self._assigned(rest))
            case ["range" | "define" | "block", *rest]:
                self._reads.whole |= self._pipeline(iter(rest[rest.index(":=") + 1 :] if ":=" in rest else rest))
                self._dots.append(_NO_VALUE)
            case [_, ":=" | "=", *_]:
                self._assigned(tokens)
            case _:
                self._reads.whole |= self._pipeline(iter(tokens))

    def _assigned(self, tokens: Sequence[str]) -> frozenset[Key]:
        match tokens:
            case [variable, ":=" | "=", *rest]:
                value = self._pipeline(iter(rest))
                self._variables[variable] |= value
                return value
        return self._pipeline(iter(tokens))

    def _pipeline(self, tokens: Iterator[str]) -> frozenset[Key]:
        """Evaluate the tokens up to the closing parenthesis, and the fields that follow it."""
        function, fields = "", ""
        arguments: list[_Operand] = []
        piped: list[_Operand] = []
        for token in tokens:
            if token.startswith(")"):
                fields = token
                break
            if token == "|":
                function, arguments, piped = "", [], [self._call(function, [*arguments, *piped])]
            elif token[0].isalpha() and not function and not arguments:
                function = token
            else:
                arguments.append(self._pipeline(tokens) if token == "(" else self._operand(token))
        return self._below(self._call(function, [*arguments, *piped]), fields.split(".")[1:])

    def _operand(self, token: str) -> _Operand:
        if token[0] in '"`':
            _Scanner(self._reads).scan(token)  # It may be meant for `tpl`.
            return token[1:-1]
        head, *fields = token.rstrip(".").split(".")
        return self._below(self._variables[head] if head else self._dots[-1], fields)

    def _call(self, function: str, arguments: Sequence[_Operand]) -> frozenset[Key]:
        if function in _LOOKUPS and arguments:
            found = self._looked_up(arguments[0], arguments[1:])
            return _NO_VALUE if function == "hasKey" else found
        if function == "dig" and arguments:
            return self._looked_up(arguments[-1], arguments[:-2]) | _values(arguments[-2:-1])
        if not function or function in _CHOOSERS:
            return _values(arguments)
        if function not in _TESTS:
            self._reads.whole |= _values(arguments)
        return _NO_VALUE

    def _looked_up(self, holder: _Operand, keys: Sequence[_Operand]) -> frozenset[Key]:
        literal = list(map(str, takewhile(lambda key: isinstance(key, str), keys)))
        found = self._below(_values([holder]), literal)
        if len(literal) == len(keys):
            return found
        self._reads.whole |= found  # The key is computed, so it can be any.
        return _NO_VALUE

    def _below(self, holders: frozenset[Key], fields: Sequence[str]) -> frozenset[Key]:
        if "Values" in fields:  # Also as `.context.Values`, where a helper is handed the top scope.
            holders, fields = frozenset({()}), fields[fields.index("Values") + 1 :]
        found = frozenset((*holder, *(name for name in fields if name != "AsMap")) for holder in holders)
        self._reads.named |= found
        return found


def _values(operands: Iterable[_Operand]) -> frozenset[Key]:
    return frozenset(key for each in operands if not isinstance(each, str) for key in each)
