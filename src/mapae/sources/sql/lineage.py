"""Finds the table columns and literals that each column of a query's result is computed from."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from sqlglot import exp

_CARRY_NO_VALUE = (exp.Count, exp.Exists, exp.Where, exp.WindowSpec)


class UntraceableError(Exception):
    """A query uses a construct whose columns cannot be followed."""

    def __str__(self) -> str:
        return "The origin of a column is unclear. Write a simpler query."


class CellSource(NamedTuple):
    table: str
    """Empty for a literal."""
    name: str
    """The column's name, or the literal's text."""
    is_copy: bool
    """Whether the result holds its value unchanged."""


Sources = frozenset[CellSource]


def trace_columns(query: exp.Query, columns: Mapping[str, Collection[str]]) -> list[Sources]:
    """Trace a query whose columns are qualified, and whose CTEs have unique names.

    `columns` has the columns of each table in it.
    """
    return _Tracer(query, columns).trace()


class _Tracer:
    def __init__(self, root: exp.Query, columns: Mapping[str, Collection[str]]) -> None:
        self._root, self._columns = root, columns
        self._ctes = {cte.alias: cte for cte in root.find_all(exp.CTE)}
        self._known: dict[int, list[Sources]] = {}
        """The outputs found so far for each subquery, by its id."""
        self._visited: set[int] = set()

    def trace(self) -> list[Sources]:
        # A recursive CTE can move a value into another column at each step, so repeat until stable.
        while True:
            before, self._visited = dict(self._known), set()
            outputs = self._outputs(self._root)
            if self._known == before:
                return outputs

    def _outputs(self, node: exp.Expr) -> list[Sources]:
        if id(node) not in self._visited:
            self._visited.add(id(node))
            self._known[id(node)] = self._compute_outputs(node)
        return self._known.get(id(node), [])

    def _compute_outputs(self, node: exp.Expr) -> list[Sources]:
        match node:
            case exp.Subquery() | exp.Lateral() | exp.CTE():
                return self._outputs(node.this)
            case exp.Select():
                return [self._sources(column.unalias()) for column in node.expressions]
            case exp.SetOperation():
                return _merged([self._outputs(node.this), self._outputs(node.expression)])
            case exp.Values():
                return _merged([list(map(self._sources, r.expressions)) for r in node.expressions])
        raise UntraceableError

    def _sources(self, node: exp.Expr) -> Sources:
        match node:
            case _ if isinstance(node, _CARRY_NO_VALUE):
                return frozenset()
            case exp.Column():
                return self._column(node)
            case exp.Query() | exp.Values():
                return frozenset().union(*self._outputs(node))
            case exp.Literal() | exp.National():
                return frozenset([CellSource("", node.name, True)])
            case exp.Star() | exp.TableColumn():
                raise UntraceableError
            case exp.Window() | exp.Ordered() | exp.Paren():
                return self._sources(node.this)
        found = frozenset().union(*map(self._sources, _value_arguments(node)))
        is_choice = isinstance(node, exp.Min | exp.Max | exp.Coalesce | exp.Case | exp.If)
        return found if is_choice else frozenset(s._replace(is_copy=False) for s in found)

    def _column(self, column: exp.Column) -> Sources:
        """Merge every relation that the column could refer to, so that shadowing hides nothing."""
        candidates = [self._column_of(relation, column.name) for relation in _relations(column)]
        if not (found := [sources for sources in candidates if sources is not None]):
            raise UntraceableError
        return frozenset().union(*found)

    def _column_of(self, relation: exp.Expr, name: str) -> Sources | None:
        """Return the sources of a relation's column, or None if it has no such column."""
        if isinstance(relation, exp.Table) and relation.name not in self._ctes:
            if relation.alias_column_names:
                raise UntraceableError
            has_column = name in map(str.lower, self._columns[relation.name])
            return frozenset([CellSource(relation.name, name, True)]) if has_column else None
        inner = self._ctes[relation.name] if isinstance(relation, exp.Table) else relation
        names = list(inner.this.named_selects) if isinstance(inner.this, exp.Query) else []
        for renaming in (inner.alias_column_names, relation.alias_column_names):
            names[: len(renaming)] = renaming
        if name not in names:
            return None
        outputs = zip(names, self._outputs(inner), strict=False)
        return frozenset().union(*(sources for own, sources in outputs if own == name))


def _merged(rows: list[list[Sources]]) -> list[Sources]:
    return [frozenset().union(*column) for column in zip(*filter(None, rows), strict=False)]


def _value_arguments(node: exp.Expr) -> Iterator[exp.Expr]:
    """Yield a node's children, except the condition of a CASE, which only chooses a value."""
    for child in node.iter_expressions():
        if not (isinstance(node, exp.If | exp.Case) and child is node.this):
            yield child


def _relations(column: exp.Column) -> Iterator[exp.Expr]:
    """Yield the tables and subqueries with the column's qualifier, in all enclosing queries."""
    kinds = (exp.Table, exp.Subquery, exp.Lateral, exp.Values)
    select = column.find_ancestor(exp.Select)
    while select and column.table:
        for clause in select.iter_expressions():
            if isinstance(clause, exp.From | exp.Join):
                for node in clause.walk(prune=lambda node: isinstance(node, exp.Select)):
                    if isinstance(node, kinds) and node.alias_or_name == column.table:
                        yield node
        select = select.find_ancestor(exp.Select)
