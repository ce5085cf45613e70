"""Text to a syntax tree, with R's precedence. Each node carries the label that R would print for it."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple, NoReturn, TypeAlias

from regressa.column import r_number
from regressa.errors import FormulaError

MAX_LENGTH = 200_000
MAX_NESTING = 100

_TOKEN = r"""(?xs)(?:\s|\#[^\n]*+)*+(?:
    (?P<number>(?:0[xX][0-9a-fA-F]{1,16}|(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?)L?)(?![\w.])
  | (?P<name>(?:[^\W\d]|\.|[^\x00-\x7f\s\d\u2010-\u201f\u2212\xd7])  # typeset dashes, quotes and signs are not letters
             (?:[\w.]|[^\x00-\x7f\s\u2010-\u201f\u2212\xd7])*)
  | (?P<quoted>`(?:[^`\\]|\\.)++`)
  | (?P<text>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')
  | (?P<symbol>%[^%\s]*%|\*\*|::|[<>=!]=|&&|\|\||[-+*/^:~|&!<>=(),])
  | (?P<end>$)
  | (?P<stray>.))"""
_ESCAPE = r"(?s)\\(?:[uU]\{([0-9a-fA-F]{1,8})\}|u([0-9a-fA-F]{1,4})|U([0-9a-fA-F]{1,8})|x([0-9a-fA-F]{1,2})|(.))"
_ESCAPES = dict(zip('abfnrtv\\"', '\a\b\f\n\r\t\v\\"', strict=True))
_ESCAPED = str.maketrans({character: "\\" + letter for letter, character in _ESCAPES.items()})
_WORDS = {"TRUE": "TRUE", "True": "TRUE", "FALSE": "FALSE", "False": "FALSE", "NA": "NA", "NULL": "NULL"}
_WORDS |= {word: word for word in ("NA_real_", "NA_integer_", "NA_character_")}
_RESERVED = {"TRUE", "FALSE", "NA", "NULL", "NaN", "Inf", "if", "else", "for", "in", "while", "repeat", "function"}
_RESERVED |= {"next", "break"}
_PRECEDENCE = {"|": 1, "||": 1, "&": 2, "&&": 2, "+": 5, "-": 5, "*": 6, "/": 6, ":": 8, "^": 10}
_PRECEDENCE |= dict.fromkeys(("<", ">", "<=", ">=", "==", "!="), 4) | dict.fromkeys(("%%", "%/%", "%in%"), 7)
_PREFIXES = {"!": 3, "+": 9, "-": 9}
_UNSPACED = {"/", "^", ":", "%%", "%/%"}

_Kind: TypeAlias = Literal["name", "number", "text", "word", "call", "chain", "prefix", "group"]


@dataclass(frozen=True, slots=True)
class Node:
    """A chain is operands joined by operators of one precedence, kept flat so that a long sum does not nest."""

    kind: _Kind
    value: str
    label: str
    operands: tuple["Node", ...] = ()
    tags: tuple[str, ...] = ()  # a chain's operators, or a call's argument names ("" where positional)
    height: int = 0


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


def quote(name: str) -> str:
    """A column's name as R writes it in a formula."""
    if re.fullmatch(r"(?:[^\W\d_]|\.(?!\d))[\w.]*", name) and name not in _RESERVED:
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def name_node(name: str) -> Node:
    return Node("name", name, quote(name))


@lru_cache(maxsize=128)
def parse_formula(text: str) -> tuple[Node | None, Node]:
    """The two sides of a formula."""
    parser = _Parser(text)
    left = None if parser.token.text == "~" else parser.expression(0)
    if parser.token.kind == "end":
        parser.fail("A formula needs a ~ between the response and the terms, as in y ~ x")
    parser.expect("~")
    right = parser.expression(0)
    parser.expect("")
    return left, right


def parse_expression(text: str) -> Node:
    parser = _Parser(text)
    if parser.token.text == "~":
        parser.advance()
    node = parser.expression(0)
    parser.expect("")
    return node


class _Parser:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise FormulaError(f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}. Use y ~ .")
        self.text = text
        self.tokens: list[_Token] = []
        for match in re.finditer(_TOKEN, text):
            kind = match.lastgroup or "end"
            self.tokens.append(_Token(kind, "^" if match[kind] == "**" else match[kind], match.start(kind)))
            if kind == "stray":  # parsing stops here, and each further unclosed quote would scan all the rest
                break
        self.place = 0
        self.depth = 0

    @property
    def token(self) -> _Token:
        return self.tokens[self.place]

    def advance(self) -> _Token:
        self.place += 1
        return self.tokens[self.place - 1]

    def expect(self, symbol: str) -> None:
        token = self.token
        if token.text == symbol:
            self.place += bool(symbol)
        elif token.kind in ("name", "number", "quoted", "text"):
            self.fail("An operator is missing here; a name with spaces needs backticks, as in `my column`")
        elif token.kind == "end":
            self.fail(f"A '{symbol}' is missing")
        else:
            self.unexpected()

    def unexpected(self) -> NoReturn:
        token = self.token
        if token.kind == "end":
            self.fail("The formula ends where a term should follow")
        if token.text in ("`", '"', "'"):
            self.fail(f"This {token.text} is never closed")
        hint = {"=": "; compare with ==", "$": "; name the column alone"}.get(token.text, "")
        if token.kind == "stray" and not hint:
            hint = "; a name with odd characters, or that starts with a digit, needs backticks"
        self.fail(f"Unexpected '{token.text}'{hint}")

    def fail(self, reason: str) -> NoReturn:
        at = self.token.start
        first = max(at - 60, 0)
        shown = re.sub(r"\s", " ", self.text[first : at + 30])
        raise FormulaError(f"{reason} (character {at + 1}):\n  {shown}\n  {' ' * (at - first)}^")

    def limit(self, nesting: int) -> None:
        if nesting > MAX_NESTING:
            self.fail(f"The formula nests more than {MAX_NESTING} levels deep; compute a column beforehand")

    def branch(self, kind: _Kind, value: str, label: str, operands: list[Node], tags: Sequence[str] = ()) -> Node:
        """A left operand deepens the tree without deepening the parser's own calls, so both are limited."""
        height = 1 + max((operand.height for operand in operands), default=0)
        self.limit(height)
        return Node(kind, value, label, tuple(operands), tuple(tags), height)

    def expression(self, above: int) -> Node:
        """Everything that binds more tightly than the precedence `above`."""
        self.depth += 1
        self.limit(self.depth)
        node = self.operand()
        while (level := _PRECEDENCE.get(self.token.text, 0)) > above:
            operands, label = [node], [node.label]
            operators: list[str] = []
            while _PRECEDENCE.get(self.token.text) == level:
                if operators and level == _PRECEDENCE["<"]:
                    self.fail("Comparisons do not chain; write a < x & x < b")
                operator = self.advance().text
                operands.append(self.expression(level - (operator == "^")))  # ^ groups from the right
                operators.append(operator)
                label += [operator if operator in _UNSPACED else f" {operator} ", operands[-1].label]
            node = self.branch("chain", "", "".join(label), operands, operators)
        self.depth -= 1
        return node

    def operand(self) -> Node:
        kind, text, _ = self.token
        if kind in ("end", "stray") or (kind == "symbol" and text != "(" and text not in _PREFIXES):
            self.unexpected()
        self.advance()
        if kind == "number":
            digits = text.removesuffix("L")
            value = float.fromhex(digits) if "x" in digits.lower() else float(digits)
            return Node("number", repr(value), r_number(value) if digits == text else _integer(value))
        if kind == "text":
            content = _unescape(text)
            return Node("text", content, f'"{content.translate(_ESCAPED)}"')
        if kind == "quoted":
            name = _unescape(text)
            return Node("name", name, "`.`" if name == "." else quote(name))
        if text == "(":
            inner = self.expression(0)
            self.expect(")")
            return self.branch("group", "", f"({inner.label})", [inner])
        if kind == "symbol":
            inner = self.expression(_PREFIXES[text])
            return self.branch("prefix", text, text + inner.label, [inner])
        if self.token.text in ("(", "::"):
            return self.call(text)
        if text in _WORDS:
            return Node("word", _WORDS[text], _WORDS[text].partition("_")[0])  # R prints every kind of NA alike
        return Node("name", text, text if text == "Inf" else quote(text))

    def call(self, name: str) -> Node:
        package = ""
        if self.token.text == "::":
            self.advance()
            if self.token.kind != "name":
                self.unexpected()
            package, name = f"{name}::", self.advance().text
        self.expect("(")
        operands: list[Node] = []
        tags, shown = [], []
        while self.token.text != ")":
            if operands:
                self.expect("," if self.token.kind != "end" else ")")
            tag = ""
            if self.token.kind in ("name", "quoted", "text") and self.tokens[self.place + 1].text == "=":
                token = self.advance()
                tag = token.text if token.kind == "name" else _unescape(token.text)
                self.advance()
            operands.append(self.expression(0))
            tags.append(tag)
            shown.append(f"{quote(tag)} = {operands[-1].label}" if tag else operands[-1].label)
        self.advance()
        return self.branch("call", name, f"{package}{name}({', '.join(shown)})", operands, tags)


def _integer(value: float) -> str:
    """A term's label drops the L of an integer, as R's does."""
    return f"{value:.0f}" if value.is_integer() and value < 2**31 else r_number(value)


def _unescape(quoted: str) -> str:
    def character(match: re.Match[str]) -> str:
        if match[5] is not None:
            return _ESCAPES.get(match[5], match[5])
        code = int(match[match.lastindex or 0], 16)
        if code > sys.maxunicode or 0xD800 <= code <= 0xDFFF:
            raise FormulaError(f"The escape {match[0]} is not a character. Write the character itself.")
        return chr(code)

    return re.sub(_ESCAPE, character, quoted[1:-1])
