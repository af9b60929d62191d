"""Checks a model's `SELECT`, and rewrites it so that it can see only the listed tables.

The model's text never reaches the database. It is parsed, and new SQL is generated in which every
table and CTE has a random name. The caller then puts a filtered subquery in each table's place. So
a name that this module misread resolves to nothing, and a CTE cannot shadow a table in a filter.
"""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError
from sqlglot.optimizer.qualify import qualify

from mapae.errors import did_you_mean
from mapae.sources.sql.allowed_words import ALLOWED_WORDS
from mapae.tools import ToolError
from mapae.values import truncate

MAX_NODES = 5_000
MAX_NAME_LENGTH = 40
_VALUE_TOKENS = (TokenType.STRING, TokenType.NATIONAL_STRING, TokenType.NUMBER)
_FORBIDDEN = (
    *(exp.DML, exp.DDL, exp.Command, exp.Into, exp.Lock, exp.Hint, exp.Dot, exp.Pivot),
    *(exp.Placeholder, exp.Parameter, exp.SessionParameter, exp.ObjectIdentifier, exp.TableColumn),
)


class QueryError(ToolError):
    """A query is wrong, or is not allowed."""


@dataclass(frozen=True)
class ParsedSelect:
    tree: exp.Query
    tables: dict[str, str]
    """The listed table that each random name stands for."""
    dialect: str

    def qualified(self, columns: Mapping[str, Collection[str]]) -> exp.Query:
        """Expand `*` and give each column its table. `columns` has those of each listed table."""
        schema = {
            quoted(name, self.dialect): {quoted(c.lower(), self.dialect): "unknown" for c in own}
            for name, table in self.tables.items()
            if (own := columns[table])
        }
        try:
            tree = qualify(self.tree.copy(), dialect=self.dialect, schema=schema)  # type: ignore[arg-type]
        except SqlglotError as error:
            raise QueryError(str(error).partition(". Line:")[0].rstrip(".") + ".") from None
        # HAVING is not validated above, and SQLite would read an unknown name there as a string.
        known = {column.lower() for name in self.tables.values() for column in columns[name]}
        known |= {alias.alias for alias in tree.find_all(exp.Alias)}
        for column in tree.find_all(exp.Column):
            if not column.table and column.name not in known:
                raise QueryError(f"Column {column.name!r} could not be resolved.")
        return tree


def parse_select(sql: str, dialect: str, listed: Collection[str]) -> ParsedSelect:
    """Parse one `SELECT` over the `listed` tables. Names are matched in any letter case."""
    try:
        parsed = sqlglot.parse(sql, dialect)
    except ParseError as error:
        near = error.errors[0]["highlight"] if error.errors else ""
        raise QueryError(f"The SQL has a syntax error near {near or 'its end'}.") from None
    except SqlglotError:
        raise QueryError("The SQL has a quote or a comment that is not closed.") from None
    statements = [s for s in parsed if s and not isinstance(s, exp.Semicolon)]
    if len(statements) != 1 or not isinstance(tree := statements[0].unnest(), exp.Query):
        raise QueryError("Give exactly one SELECT statement.")
    tree = tree.copy()
    _check_nodes(tree)
    _name_expressions(tree, dialect)
    return normalize(tree, dialect, listed)


def normalize(tree: exp.Query, dialect: str, listed: Collection[str]) -> ParsedSelect:
    """Quote all names in lower case, and rename the tables and CTEs. This changes `tree`."""
    for identifier in tree.find_all(exp.Identifier):
        identifier.set("this", identifier.name.lower())
        identifier.set("quoted", True)
    return ParsedSelect(tree, _rename_tables(tree, listed), dialect)


def generate_sql(tree: exp.Query, dialect: str) -> str:
    """Return the SQL of a qualified query, after checking every word that it would send."""
    _check_nodes(tree)
    if any(not isinstance(star.parent, exp.Count) for star in tree.find_all(exp.Star)):
        raise QueryError("Name the columns in place of *, each with a different name.")
    try:
        sql = tree.sql(dialect, identify=True, comments=False, unsupported_level=ErrorLevel.RAISE)
    except SqlglotError as error:
        raise QueryError(f"This is not {dialect} SQL: {str(error).rstrip('.')}.") from None
    for token in sqlglot.tokenize(sql, dialect):
        if token.token_type is TokenType.IDENTIFIER or token.token_type in _VALUE_TOKENS:
            continue
        # Take the source text, since the token's own lacks the prefix of a string such as E'...'.
        for word in sql[token.start : token.end + 1].split():
            if word.lower() not in ALLOWED_WORDS and word.strip("()[],.:+-*/%=<>!|~^&"):
                raise QueryError(f"{truncate(word, 40)} is not allowed in a query.")
    return sql


def _check_nodes(tree: exp.Expr) -> None:
    for count, node in enumerate(tree.walk()):
        if count > MAX_NODES:
            raise QueryError("The query is too long.")
        if isinstance(node, _FORBIDDEN) or _is_disguised(node):
            raise QueryError(
                "Only a plain SELECT over the listed tables is allowed, with its values written "
                f"out. Remove {truncate(node.sql(comments=False), 60)}."
            )


def _is_disguised(node: exp.Expr) -> bool:
    """Return whether a node could reach a table or a function through a quoted name."""
    match node:
        case exp.In():
            return bool(node.args.get("field"))  # SQLite's `x IN some_table`
        case exp.Anonymous():
            return not isinstance(node.this, str)
        case exp.DataType():
            return node.is_type(exp.DataType.Type.USERDEFINED)
        case exp.Table():
            return not isinstance(node.this, exp.Identifier)
    return False


def _name_expressions(tree: exp.Query, dialect: str) -> None:
    """Name a result column such as `sum(amount)` after its text, and not `_col_0`."""
    for column in list(tree.selects):
        if not isinstance(column, exp.Alias | exp.Column | exp.Star):
            text = column.sql(dialect, comments=False)
            name = text if len(text) <= MAX_NAME_LENGTH else "value"
            column.replace(exp.alias_(column.copy(), name, quoted=True))


def _rename_tables(tree: exp.Query, listed: Collection[str]) -> dict[str, str]:
    """Give every CTE and table a random name, and return the listed table behind each."""
    prefix, ctes = f"t{secrets.token_hex(6)}_", list(tree.find_all(exp.CTE))
    cte_names = {id(cte): f"{prefix}c{number}" for number, cte in enumerate(ctes)}
    table_names = {name: f"{prefix}{number}" for number, name in enumerate(listed)}
    used = {}
    for table in list(tree.find_all(exp.Table)):
        if cte := _cte_named_by(table):
            name = cte_names[id(cte)]
        else:
            found = _listed_name(table, listed)
            used[name := table_names[found]] = found
        if not table.alias:
            table.set("alias", exp.TableAlias(this=table.this))
        for part in ("db", "catalog"):
            table.set(part, None)
        table.set("this", exp.to_identifier(name, quoted=True))
    for cte in ctes:
        cte.args["alias"].set("this", exp.to_identifier(cte_names[id(cte)], quoted=True))
    for column in tree.find_all(exp.Column):
        for part in ("db", "catalog"):
            column.set(part, None)
    return used


def _cte_named_by(table: exp.Table) -> exp.CTE | None:
    """Return the innermost CTE of this name that is visible where the table is used."""
    node: exp.Expr = table
    while not table.db and (parent := node.parent):
        if isinstance(parent, exp.With):
            visible: list[exp.CTE] = parent.expressions[: None if parent.recursive else node.index]
        elif isinstance(parent, exp.Query) and not isinstance(node, exp.With):
            visible = parent.ctes
        else:
            visible = []
        if found := next((cte for cte in visible if cte.alias == table.name), None):
            return found
        node = parent
    return None


def _listed_name(table: exp.Table, listed: Collection[str]) -> str:
    written = ".".join(part.name for part in table.parts)
    exact = [name for name in listed if name.lower() == written]
    found = exact or [name for name in listed if name.lower().endswith(f".{written}")]
    if len(found) != 1:
        raise QueryError(f"There is no table {written}.{did_you_mean(written, listed)}")
    return found[0]


def quoted(name: str, dialect: str) -> str:
    return exp.to_identifier(name, quoted=True).sql(dialect)
