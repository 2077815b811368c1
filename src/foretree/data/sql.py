"""An SQL expression as the tree of a `Formula`. SQLGlot parses it, and nothing is run."""

from functools import reduce
from typing import Any, ClassVar

from sqlglot import Dialect, exp, parser, tokens
from sqlglot.errors import SqlglotError

from foretree.data.formula import OPERATIONS, Node
from foretree.support.errors import InputError

MAX_LENGTH = 2_000
_MAX_OPERATIONS = 10 * MAX_LENGTH  # `between`, `in` and `case x` repeat their first operand
_ADVICE = (
    'Write SQL, such as -abs(T1 - 45) or -pow(error, 2), with "double quotes" round odd names.'
)
_ALIASES = {"power": "pow", "ceiling": "ceil", "ifnull": "coalesce", "max": "greatest"}
_ALIASES |= {"min": "least", "truncate": "trunc"}
_BINARY = {exp.Add: "add", exp.Sub: "subtract", exp.Mul: "multiply", exp.Div: "divide"}
_BINARY |= {exp.Mod: "mod", exp.And: "and", exp.Or: "or"}
#: Each order as an operation, and the direction in which that takes the operands.
_ORDERS: dict[type, tuple[str, int]] = {
    exp.LT: ("less", 1),
    exp.LTE: ("at_most", 1),
    exp.GT: ("less", -1),
    exp.GTE: ("at_most", -1),
}


class _Formulas(Dialect):
    """SQL in which a function is just a name and its arguments."""

    class Tokenizer(tokens.Tokenizer):
        IDENTIFIERS: ClassVar = ['"', "`"]

    class Parser(parser.Parser):
        FUNCTIONS: ClassVar = {}
        FUNCTION_PARSERS: ClassVar = {"CAST": parser.Parser.FUNCTION_PARSERS["CAST"]}


def parsed(text: str) -> Node:
    if len(text) > MAX_LENGTH:
        raise InputError(f"A formula may have up to {MAX_LENGTH:,} characters.")
    try:
        # In brackets, the second minus of `a--b` cannot start a comment that hides the rest.
        whole = _Formulas().parse(f"({text})")
        if len(whole) != 1 or not isinstance(whole[0], exp.Paren):
            raise SqlglotError
        return _node(whole[0])
    except (SqlglotError, RecursionError):
        raise InputError(f"{text!r:.200} is not an expression. {_ADVICE}") from None


def _node(part: Any) -> Node:
    match part:
        case exp.Paren():
            return _node(part.this)
        case exp.Column():  # state.angle is one name
            return "column", ".".join(each.name for each in part.parts)
        case exp.Literal():
            return ("text", part.this) if part.is_string else _number(part.this)
        case exp.Boolean():
            return float(part.this)
        case exp.Null():
            return ("null",)
        case exp.Neg():
            return "negative", _node(part.this)
        case exp.Not():
            return "not", _node(part.this)
        case exp.Case() | exp.If():
            return _choice(part)
        case exp.Anonymous():
            return _call(part.name.lower(), [_node(each) for each in part.expressions])
        case exp.Cast() if part.to.is_type(*exp.DataType.REAL_TYPES):
            return _node(part.this)
        case exp.Cast() if part.to.is_type(*exp.DataType.INTEGER_TYPES):
            return "trunc", _node(part.this)
        case exp.Predicate():
            return _condition(part)
        case _ if type(part) in _BINARY:
            return _BINARY[type(part)], _node(part.this), _node(part.expression)
    raise _unknown(part)


def _condition(part: Any) -> Node:
    left, right = part.this, part.expression
    if type(part) in _ORDERS and not isinstance(right, exp.Predicate):
        name, direction = _ORDERS[type(part)]
        if type(left) in _ORDERS:  # 40 < x < 50 means what it does on paper
            last = name, *(_node(left.expression), _node(right))[::direction]
            return _within_limit(("and", _node(left), last))
        if not isinstance(left, exp.Predicate):
            return name, *(_node(left), _node(right))[::direction]
    if isinstance(left, exp.Predicate) or isinstance(right, exp.Predicate):
        raise InputError(f"{part.sql()!r:.200} can be read in two ways. Add brackets, or `and`.")
    value = _node(left)
    match part:
        case exp.EQ():
            return "equal", value, _node(right)
        case exp.NEQ():
            return "not", ("equal", value, _node(right))
        case exp.Is() if isinstance(right, exp.Null):
            return "is_null", value
        case exp.Is() if isinstance(right, exp.Boolean):
            return "coalesce", ("equal", value, _node(right)), 0.0
        case exp.Between() if not part.args.get("symmetric"):
            low, high = _node(part.args["low"]), _node(part.args["high"])
            return _within_limit(("and", ("at_most", low, value), ("at_most", value, high)))
        case exp.In() if part.expressions:
            return _within_limit(
                _folded("or", [("equal", value, _node(x)) for x in part.expressions])
            )
    raise _unknown(part)


def _choice(part: Any) -> Node:
    is_case = isinstance(part, exp.Case)
    otherwise = part.args.get("default" if is_case else "false")
    result = ("null",) if otherwise is None else _node(otherwise)
    subject = _node(part.this) if is_case and part.this is not None else None
    for branch in reversed(part.args["ifs"] if is_case else [part]):
        test = _node(branch.this) if subject is None else ("equal", subject, _node(branch.this))
        result = "if", test, _node(branch.args["true"]), result
    return _within_limit(result)


def _call(name: str, operands: list[Node]) -> Node:
    name = _ALIASES.get(name, name)
    if name in ("greatest", "least", "coalesce") and len(operands) > 1:
        return _folded(name, operands)
    if name == "round" and len(operands) == 1:
        operands.append(0.0)
    if name not in OPERATIONS:
        raise InputError(f"There is no function {name}(). {_ADVICE}")
    if len(operands) != (count := OPERATIONS[name][0]):
        hint = " Write ln(x), log10(x) or log(base, x)." * (name == "log")
        raise InputError(f"{name}() takes {count} argument(s), from one row.{hint}")
    return name, *operands


def _folded(name: str, operands: list[Node]) -> Node:
    return reduce(lambda a, b: (name, a, b), operands)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{text!r} is not a number. {_ADVICE}") from None


def _within_limit(node: Node) -> Node:
    def size(part: Any) -> int:
        return 1 + sum(map(size, part[1:])) if isinstance(part, tuple) else 0

    if size(node) > _MAX_OPERATIONS:
        raise InputError(f"A formula may take up to {_MAX_OPERATIONS:,} operations.")
    return node


def _unknown(part: Any) -> InputError:
    return InputError(f"An expression cannot hold {part.sql()!r:.200}. {_ADVICE}")
