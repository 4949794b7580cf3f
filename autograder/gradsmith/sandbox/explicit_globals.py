"""Make the instructor's `global` assignments go through their namespace."""

import ast


class ExplicitGlobals(ast.NodeTransformer):
    """Python's `global` assignments bypass `__setitem__`. This makes them `globals()[name]`."""

    def __init__(self) -> None:
        #: The names that the enclosing function declares global, or None outside a function.
        self._declared: set[str] | None = None

    def visit_FunctionDef(self, node: ast.AST) -> ast.AST:
        outer, self._declared = self._declared, set()
        self.generic_visit(node)
        self._declared = outer
        return node

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def visit_Global(self, node: ast.Global) -> ast.AST:
        if self._declared is not None:
            self._declared.update(node.names)
        return ast.copy_location(ast.Pass(), node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id not in (self._declared or ()) or isinstance(node.ctx, ast.Load):
            return node
        return ast.copy_location(_entry(node.id, node.ctx), node)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        """In a comprehension outside any function, `:=` is a `global` assignment too."""
        name, node.value = node.target.id, self.visit(node.value)
        if self._declared is not None and name not in self._declared:
            return node
        setter = ast.Attribute(_entry(name, ast.Load()).value, "__setitem__", ast.Load())
        stored = ast.Call(setter, [ast.Constant(name), node.value], [])
        return ast.copy_location(ast.BoolOp(ast.Or(), [stored, _entry(name, ast.Load())]), node)


def _entry(name: str, context: ast.expr_context) -> ast.Subscript:
    names = ast.Call(ast.Name("globals", ast.Load()), [], [])
    return ast.Subscript(names, ast.Constant(name), context)
