"""The few shapes of SQL that can be replayed without a server. Anything else is `Computed`, never guessed."""

from collections.abc import Sequence
from dataclasses import dataclass

from scheduling.db.lexer import Token

Tokens = Sequence[Token]
_TYPES = {"text", "name", "varchar", "bigint", "int", "integer", "int8", "boolean", "bool"}


@dataclass(frozen=True)
class Computed:
    text: str


Value = str | int | bool | Computed | None


def words(tokens: Tokens) -> list[str]:
    return [token.word for token in tokens]


def source(tokens: Tokens) -> str:
    return " ".join(token.text for token in tokens).replace(" . ", ".")


def split(tokens: Tokens, separator: str) -> list[list[Token]]:
    """At each separator outside parentheses. An unmatched `)` ends the last part."""
    parts: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token.word in ("(", "[")) - (token.word in (")", "]"))
        if depth < 0:
            break
        if token.word == separator and not depth:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def value(tokens: Tokens) -> Value:
    parts = [_literal(part) for part in split(tokens, "||")]
    if len(parts) == 1:
        return parts[0]
    texts = [part for part in parts if isinstance(part, str)]
    return "".join(texts) if len(texts) == len(parts) else Computed(source(tokens))


def _literal(tokens: Tokens) -> Value:
    match words(tokens):
        case [*_, "::", cast] if cast in _TYPES and tokens[:-2] and "::" not in words(tokens[:-2]):
            return _literal(tokens[:-2])
        case ["'"]:
            return tokens[0].value
        case ["'", *more] if set(more) == {"'"} and not any(token.text[0] in "Ee" for token in tokens):
            return "".join(token.value for token in tokens)  # a literal continued on the next line
        case [digits] if tokens[0].kind == "number" and len(digits) < 20:
            return int(digits)
        case ["true" | "false" | "null" as word]:
            return {"true": True, "false": False}.get(word)
    return Computed(source(tokens))


def arguments(tokens: Tokens) -> tuple[list[Tokens], dict[str, Tokens]]:
    """The positional and the named arguments that follow a call's opening parenthesis."""
    positional: list[Tokens] = []
    named: dict[str, Tokens] = {}
    for argument in filter(None, split(tokens, ",")):
        if words(argument[1:2]) in ([":="], ["=>"]):
            named[argument[0].value] = argument[2:]
        else:
            positional.append(argument)
    return positional, named
