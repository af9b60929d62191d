"""Works out which columns a query reads, and what it does with each."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import sqlglot
from sqlglot import exp

from mapae.tables.store import TableInfo
from mapae.tables.table import TableError

ColumnId = tuple[str, str]
"""The names of a table and of one of its columns."""

_RETURN_A_CELL = (
    *(exp.Paren, exp.Distinct, exp.Tuple, exp.Coalesce, exp.Nullif, exp.Min, exp.Max),
    *(exp.First, exp.Last, exp.AnyValue, exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue),
    *(exp.If, exp.Case, exp.Window, exp.Filter, exp.Order, exp.ArgMax, exp.ArgMin, exp.Mode),
    *(exp.IgnoreNulls, exp.Subquery),
)
_KEEP_A_CELL_INSIDE = (
    *(exp.DPipe, exp.Concat, exp.ConcatWs, exp.GroupConcat, exp.ArrayAgg, exp.Array),
    *(exp.Upper, exp.Lower, exp.Trim),
)
_EQUALITIES = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.In, exp.Case)
_NEED_NO_VALUE = (
    *(exp.Select, exp.Alias, exp.Count, exp.ApproxDistinct, exp.Is, exp.Ordered, exp.Group),
    *(exp.Rollup, exp.Cube, exp.GroupingSets, exp.Grouping, exp.Window, exp.ArgMax, exp.ArgMin),
    *(exp.Star, exp.CTE, exp.From, exp.Join, exp.Exists, exp.SetOperation, exp.Subquery),
)
_HOLD_A_TABLE = (exp.CTE, exp.From, exp.Join, exp.Lateral, exp.Exists, exp.Describe)
_READ_ANY_COLUMN = (exp.Columns, exp.PositionalColumn, exp.Pivot, exp.Dot, exp.Summarize)
_GENERATED_NAME = re.compile(r".*\(.*|.+[_:]\d+")


@dataclass
class QueryAnalysis:
    read: dict[str, list[str]] = field(default_factory=dict)
    """The columns that the query may read, by table."""
    computed: set[ColumnId] = field(default_factory=set)
    """Columns whose cells may be changed or searched, and not only copied or compared."""
    taken_apart: dict[ColumnId, str] = field(default_factory=dict)
    """Columns whose real values the query needs, each with the expression that does."""
    compared: list[tuple[set[ColumnId], list[exp.Literal]]] = field(default_factory=list)
    """For each comparison, the columns and the literals in it."""


def analyze(
    sql: str, tables: Mapping[str, TableInfo], placeholder: re.Pattern[str]
) -> QueryAnalysis:
    """Columns are followed by name. Where that is not enough, all of them count as computed."""
    tree = _parse(sql)
    names = _Names(tree, tables)
    found = QueryAnalysis(read=names.columns_read())
    for node in tree.find_all(exp.Column):
        sources, (top, is_changed) = names.sources(node), _follow(node)
        user = top.parent
        if isinstance(user, _EQUALITIES) or _is_search_for(user, placeholder):
            assert user
            others = (names.sources(other) for other in _operands(user))
            literals = [x for x in user.find_all(exp.Literal) if _follow(x)[0].parent is user]
            found.compared.append((sources.union(*others), literals))
            is_changed |= not isinstance(user, _EQUALITIES)
        elif user and not (isinstance(user, _NEED_NO_VALUE) or _orders_two_columns(user)):
            found.taken_apart |= dict.fromkeys(sources, user.sql("duckdb"))
            is_changed = True
        if is_changed:
            found.computed |= sources
    for join in tree.find_all(exp.Join):
        found.compared += [(names.named(one.name), []) for one in join.args.get("using") or ()]
    if names.are_untraceable:
        found.computed |= {(table, name) for table, read in found.read.items() for name in read}
    return found


def _parse(sql: str) -> exp.Expr:
    try:
        parsed = sqlglot.parse(sql, "duckdb")
    except sqlglot.errors.ParseError as error:
        where = "".join(f" near {one['highlight']!r}" for one in error.errors[:1])
        raise TableError(f"The SQL has a syntax error{where}.") from None
    except (sqlglot.errors.SqlglotError, RecursionError):
        raise TableError("The SQL has an unclosed quote, or is nested too deeply.") from None
    statements = [one for one in parsed if one and not isinstance(one, exp.Semicolon)]
    if len(statements) != 1 or not isinstance(statements[0], exp.Query | exp.Describe):
        raise TableError("Send exactly one SELECT statement. Tables cannot be changed.")
    for table in statements[0].find_all(exp.Table, exp.Lateral):
        if isinstance(table.this, exp.Func) and not isinstance(
            table.this, exp.GenerateSeries | exp.Unnest
        ):
            raise TableError("A query can read only this conversation's tables.")
    return statements[0]


def _follow(node: exp.Expr) -> tuple[exp.Expr, bool]:
    """Return the outermost expression that still holds the cell, and whether it changed it."""
    is_changed = False
    while parent := node.parent:
        if _keeps_cell_inside(parent):
            is_changed = True
        elif not _returns_cell(parent, node):
            break
        node = parent
    return node, is_changed


def _returns_cell(parent: exp.Expr, child: exp.Expr) -> bool:
    if isinstance(parent, exp.Select):
        return child.arg_key == "expressions" and _is_value(parent)
    if isinstance(parent, exp.Alias):
        return bool(parent.parent and _returns_cell(parent.parent, parent))
    if isinstance(parent, exp.Window | exp.ArgMax | exp.ArgMin):
        return child.arg_key == "this"
    if isinstance(parent, exp.Case):
        return child.arg_key != "this"
    return isinstance(parent, _RETURN_A_CELL)


def _is_value(select: exp.Expr) -> bool:
    """Return whether a query is part of an expression, and not a table or the whole statement."""
    holder = select.parent
    while isinstance(holder, exp.Subquery | exp.SetOperation):
        holder = holder.parent
    return holder is not None and not isinstance(holder, _HOLD_A_TABLE)


def _keeps_cell_inside(node: exp.Expr) -> bool:
    if isinstance(node, exp.Replace):  # numbers are compared without these anyway
        return node.expression.is_string and node.expression.name in ("-", " ")
    if isinstance(node, exp.Cast):
        return node.to.this in exp.DataType.TEXT_TYPES
    return isinstance(node, _KEEP_A_CELL_INSIDE)


def _is_search_for(node: exp.Expr | None, placeholder: re.Pattern[str]) -> bool:
    """Return whether this is a `LIKE` whose pattern is a placeholder and wildcards."""
    if not isinstance(node, exp.Like | exp.ILike | exp.Contains):
        return False
    return node.expression.is_string and bool(placeholder.search(node.expression.name))


def _orders_two_columns(node: exp.Expr) -> bool:
    """As `a.id < b.id` does, to list each pair once."""
    is_ordering = isinstance(node, exp.LT | exp.LTE | exp.GT | exp.GTE)
    return is_ordering and node.this.name.lower() == node.expression.name.lower() != ""


def _operands(node: exp.Expr) -> Iterator[exp.Column]:
    """Yield the columns whose cells reach this expression."""
    return (one for one in node.find_all(exp.Column) if _follow(one)[0].parent is node)


class _Names:
    """Finds the stored columns that a name in the query may stand for."""

    def __init__(self, tree: exp.Expr, tables: Mapping[str, TableInfo]) -> None:
        self._tree = tree
        used = [table for table in tree.find_all(exp.Table) if table.name]
        own = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
        listed = f"The tables are: {', '.join(tables)}."
        for table in used:
            if table.name.lower() not in own | tables.keys():
                raise TableError(f"There is no table {table.name}. {listed}")
        self._tables = {n: tables[n] for table in used if (n := table.name.lower()) in tables}
        if not self._tables:
            raise TableError(f"The query must read a table. {listed}")
        self._qualifiers: dict[str, set[str]] = defaultdict(set)
        for table in used:
            name = table.name.lower()
            self._qualifiers[table.alias_or_name.lower()].add("" if name in own else name)
        for subquery in tree.find_all(exp.Subquery, exp.Lateral):
            self._qualifiers[subquery.alias.lower()].add("")
        self._sources: dict[str, set[ColumnId]] = defaultdict(set)
        for name, info in self._tables.items():
            for column in info.columns:
                self._sources[column.name.lower()].add((name, column.name))
        self._add_aliases()
        self._reads_all = self._hides_names()
        renames = any(alias.columns for alias in tree.find_all(exp.TableAlias))
        self._has_star = any(not isinstance(s.parent, exp.Count) for s in tree.find_all(exp.Star))
        self._reads_all |= any(table.alias_column_names for table in used)
        self.are_untraceable = self._reads_all or renames or bool(tree.find(exp.SetOperation))

    def named(self, name: str) -> set[ColumnId]:
        return set(self._sources.get(name.lower(), ()))

    def sources(self, node: exp.Column) -> set[ColumnId]:
        found, tables = self.named(node.name), self._qualifiers.get(node.table.lower(), {""})
        return found if "" in tables else {one for one in found if one[0] in tables}

    def columns_read(self) -> dict[str, list[str]]:
        is_natural = any(join.method == "NATURAL" for join in self._tree.find_all(exp.Join))
        everything = self._reads_all or self._has_star or is_natural or self._tree.key == "describe"
        words = {identifier.name.lower() for identifier in self._tree.find_all(exp.Identifier)}
        return {
            name: [c.name for c in info.columns if everything or c.name.lower() in words]
            or [info.columns[0].name]
            for name, info in self._tables.items()
        }

    def _add_aliases(self) -> None:
        flows = []
        for node in self._tree.find_all(exp.Column):
            top, above = _follow(node)[0], node.parent
            while above and above is not (top.parent and top.parent.parent):
                if isinstance(above, exp.Alias):
                    flows.append((above.alias.lower(), node))
                above = above.parent
        while missing := [
            (a, new) for a, node in flows if (new := self.sources(node) - self.named(a))
        ]:
            for alias, new in missing:
                self._sources[alias] |= new

    def _hides_names(self) -> bool:
        """Return whether the query can reach a column without using its name or an alias."""
        for star in self._tree.find_all(exp.Star):
            holder = star.parent.parent if isinstance(star.parent, exp.Column) else star.parent
            if not isinstance(holder, exp.Select | exp.Count) or (
                isinstance(holder, exp.Select) and _is_value(holder)
            ):
                return True
        return bool(self._tree.find(*_READ_ANY_COLUMN)) or any(
            name in self._qualifiers or (name not in self._sources and _GENERATED_NAME.match(name))
            for name in (node.name.lower() for node in self._tree.find_all(exp.Column))
        )
