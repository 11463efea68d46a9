"""Rewrites a function's source so that each statement or expression that branches is a function of its own.

The new code calls three names, which `_joins` supplies: `__branch__`, `__choose__` and `__callee__`.
"""

import __future__

import ast
import functools
import linecache
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

_IMMOVABLE = (
    *(ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom, ast.Await, ast.NamedExpr),
    *(ast.AnnAssign, ast.Delete, ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef),
)
"""These would mean something else inside a nested function."""
_Definition = ast.FunctionDef | ast.Lambda


class NotJoinable(Exception):
    """The function must be traced whole."""


class Rewritten(NamedTuple):
    code: types.CodeType
    returns_early: bool


def _holds(node: ast.AST, kinds: Any) -> bool:
    return any(isinstance(part, kinds) for part in ast.walk(node))


def _could_notice(node: ast.AST) -> bool:
    """Whether it could tell a joined variable from a Python number, catch a failed join, or change outside state."""
    if isinstance(node, ast.Compare) and any(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
        return not all(isinstance(each, ast.Constant) and each.value is None for each in node.comparators)
    if isinstance(node, ast.Name):
        return node.id in ("isinstance", "type", "hasattr", "locals")
    return isinstance(node, ast.Try | ast.With | ast.Match | ast.Global | ast.Nonlocal | ast.ClassDef)


def _without_continue(body: list[ast.stmt]) -> list[ast.stmt]:
    for k, statement in enumerate(body):
        if isinstance(statement, ast.If) and isinstance(statement.body[-1], ast.Continue):
            statement.body[-1] = ast.Pass()
            statement.orelse = _without_continue(statement.orelse + body[k + 1 :])
            return body[: k + 1]
    return body


def _parsed(text: str, place: ast.AST) -> Any:
    """Statements that seem to stand where `place` does."""
    module = ast.parse(text)
    for node in ast.walk(module):
        ast.copy_location(node, place)
    return module.body


class _Rewriter(ast.NodeTransformer):
    def visit_If(self, node: ast.If) -> Any:
        is_movable = not _holds(node, _IMMOVABLE)
        stores = (part for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store))
        names = tuple(sorted({part.id for part in stores}))
        self.generic_visit(node)
        if not is_movable:
            return node
        # The first line keeps the names local to the function around.
        binding, arms, call = _parsed(
            f"if False: {' = '.join([*names, 'None'])}\n"
            f"def __arms__(__test__):\n {'nonlocal ' + ', '.join(names) if names else 'pass'}\n if __test__: pass\n"
            f"__branch__(__arms__, None, {names})",
            node,
        )
        arms.body[1].body, arms.body[1].orelse, call.value.args[1] = node.body, node.orelse, node.test
        return [binding, arms, call]

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        self.generic_visit(node)
        if _holds(node, _IMMOVABLE):
            return node
        call = _parsed("__branch__(lambda __test__: None if __test__ else None, None)", node)[0].value
        call.args[0].body.body, call.args[0].body.orelse, call.args[1] = node.body, node.orelse, node.test
        return call

    def _chosen(self, node: ast.expr, branches: bool) -> Any:
        self.generic_visit(node)
        if not branches or _holds(node, _IMMOVABLE):
            return node
        call = _parsed("__choose__(lambda: None)", node)[0].value
        call.args[0].body = node
        return call

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        return self._chosen(node, True)

    def visit_Compare(self, node: ast.Compare) -> Any:
        return self._chosen(node, len(node.ops) > 1)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        return self._chosen(node, isinstance(node.op, ast.Not))

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        node.func = ast.Call(ast.Name("__callee__", ast.Load()), [node.func], [])
        return node


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _codes_in(constant)


def _compiled(statements: list[ast.stmt], like: types.CodeType) -> list[types.CodeType]:
    """The code of every function in them, outermost first."""
    module = ast.fix_missing_locations(ast.Module(statements, []))
    flags = like.co_flags & __future__.annotations.compiler_flag
    return list(_codes_in(compile(module, like.co_filename, "exec", flags, dont_inherit=True)))


def _may_define(node: _Definition, code: types.CodeType) -> bool:
    line = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    if (line, getattr(node, "name", "<lambda>")) != (code.co_firstlineno, code.co_name):
        return False
    words = {getattr(part, "id", None) or getattr(part, "attr", None) for part in ast.walk(node)}
    parameters = tuple(each.arg for each in node.args.posonlyargs + node.args.args)
    return parameters == code.co_varnames[: code.co_argcount] and words.issuperset(code.co_names)


def _definition(code: types.CodeType) -> _Definition | None:
    """None if there is no source, if it has been edited since, or if several lambdas on a line look alike."""
    module = ast.parse("".join(linecache.getlines(code.co_filename)))
    found = [
        (statement, node)
        for statement in module.body
        for node in ast.walk(statement)
        if isinstance(node, _Definition) and _may_define(node, code)
    ]
    # A notebook compiles each statement of a cell on its own, which can give other instructions.
    is_current = len(found) == 1 and any(code in _compiled(unit, code) for unit in ([found[0][0]], module.body))
    return found[0][1] if is_current else None


@functools.lru_cache(maxsize=256)
def rewritten(code: types.CodeType, _file: str) -> Rewritten:
    """The code itself if its source cannot be found. Equal code may come from several files."""
    node = _definition(code)
    if node is None:
        return Rewritten(code, False)
    if any(map(_could_notice, ast.walk(node))):
        raise NotJoinable
    returns_early = any(isinstance(part, ast.If) and _holds(part, ast.Return) for part in ast.walk(node))
    for loop in [part for part in ast.walk(node) if isinstance(part, ast.For | ast.While)]:
        loop.body = _without_continue(loop.body)
    # The function object has these already, and a lambda among them would be taken for its code.
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    if isinstance(node, ast.FunctionDef):
        node.decorator_list, node.name = [], "__function__"
    around = _parsed(f"def __around__({', '.join(code.co_freevars)}): pass", node)
    changed = _Rewriter().visit(node)
    around[0].body = [ast.Expr(changed) if isinstance(node, ast.Lambda) else changed]
    name = getattr(node, "name", "<lambda>")
    return Rewritten(next(each for each in _compiled(around, code) if each.co_name == name), returns_early)
