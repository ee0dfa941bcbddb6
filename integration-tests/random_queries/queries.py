"""Random queries, each spelled for Millrace and for DuckDB.

Every relation has the columns k BIGINT, g STRING, v BIGINT and ts TIMESTAMP(3), so that any one
fits into any other. No result depends on the order in which rows arrive.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

COLUMNS = "k, g, v, ts"
NULLS = {"k": "CAST(NULL AS BIGINT)", "g": "CAST(NULL AS STRING)"}


@dataclass(frozen=True)
class Query:
    stream: str
    batch: str
    timed: bool = False
    """Whether rows are only appended and ts is their event time."""
    untied: bool = False
    """Whether no two rows have the same ts."""


def both(text: str, *inputs: Query) -> Query:
    """`text`, with {0} and {1} standing for the inputs."""
    return Query(text.format(*(f"({it.stream})" for it in inputs)),
                 text.format(*(f"({it.batch})" for it in inputs)))


def seconds(count: int) -> str:
    return f"INTERVAL '{count}' SECOND"


class Generator:
    def __init__(self, random: Random, is_small: Callable[[Query], bool]) -> None:
        self.random, self.is_small = random, is_small

    def pick(self, *choices: str) -> str:
        return self.random.choice(choices)

    def query(self, depth: int, timed: bool = False) -> Query:
        """Nested `depth` deep at most."""
        if depth <= 0:
            table = self.pick("a", "b") if timed else self.pick("a", "b", "changing", "plain")
            return replace(both(f"SELECT {COLUMNS} FROM {table}"), timed=table in ("a", "b"), untied=True)
        keeping_time = [self.filter, self.project, self.window_group, self.time_over, self.union_all,
                        self.interval_join, self.first_row, self.window_top, self.window_join]
        others = [self.group, self.group, self.over, self.top, self.limit, self.join, self.join,
                  self.set_operation, self.subquery, self.subquery]
        while True:
            query = self.random.choice(keeping_time if timed else keeping_time + others)(depth - 1)
            if (query.timed or not timed) and self.is_small(query):
                return query

    def below(self, depth: int, timed: bool = False) -> Query:
        return self.query(self.random.choice([depth, depth, depth - 1]), timed)

    def condition(self, row: str = "") -> str:
        number = self.random.randint(0, 6)
        simple = self.pick(f"{row}v > {number}", f"{row}k <> {number}", f"{row}g IS NOT NULL",
                           f"{row}g IN ('x', 'y')", f"MOD({row}v, 3) <> 0", f"NOT {row}k > {row}v")
        if self.random.random() < 0.7:
            return simple
        return f"({simple} {self.pick('AND', 'OR')} {self.condition(row)})"

    def aggregate(self, framed: bool = False) -> str:
        call = self.pick("COUNT(*)", "COUNT(v)", "SUM(v)", "SUM(v)", "MIN(v)", "MAX(v)", "COUNT(DISTINCT g)",
                         "SUM(DISTINCT v)", "MAX(k + v)")
        return call if framed or self.random.random() < 0.7 else f"{call} FILTER (WHERE {self.condition()})"

    def keys(self) -> list[str]:
        return self.random.choice([["k"], ["k"], ["g"], ["k", "g"], []])

    def partition(self) -> str:
        keys = self.keys()
        return f"PARTITION BY {', '.join(keys)}" if keys else ""

    def grouped(self, keys: list[str]) -> str:
        """The columns k, g and v of a group."""
        k = "k" if "k" in keys else self.pick("MIN(k)", "COUNT(DISTINCT k)", NULLS["k"])
        g = "g" if "g" in keys else self.pick("MAX(g)", "MIN(g)", NULLS["g"])
        return f"{k} AS k, {g} AS g, {self.aggregate()} AS v"

    def order(self, total: bool) -> str:
        columns = self.random.sample(["k", "g", "v", "ts"], 4 if total else self.random.randint(1, 2))
        return ", ".join(f"{column} {self.pick('ASC', 'DESC')} NULLS {self.pick('FIRST', 'LAST')}"
                         for column in columns)

    def filter(self, depth: int) -> Query:
        rows = self.below(depth, self.random.random() < 0.5)
        query = both(f"SELECT * FROM {{0}} t WHERE {self.condition()}", rows)
        return replace(query, timed=rows.timed, untied=rows.untied)

    def project(self, depth: int) -> Query:
        rows = self.below(depth, self.random.random() < 0.5)
        k = self.pick("k", "MOD(v, 4)", "COALESCE(k, 0)", "NULLIF(k, 2)")
        v = self.pick("v", "v - k", f"CASE WHEN {self.condition()} THEN v ELSE k END")
        query = both(f"SELECT {k} AS k, {self.pick('g', 'UPPER(g)')} AS g, {v} AS v, ts FROM {{0}} t", rows)
        return replace(query, timed=rows.timed, untied=rows.untied)

    def group(self, depth: int) -> Query:
        keys = self.keys()
        by = self.pick("{}", "{}", "{}", "ROLLUP ({})", "CUBE ({})").format(", ".join(keys))
        clauses = f"GROUP BY {by}" if keys else ""
        if self.random.random() < 0.3:
            clauses += f" HAVING {self.aggregate()} {self.pick('>', '<>', '<')} {self.random.randint(1, 9)}"
        text = self.pick(*[f"SELECT {self.grouped(keys)}, MAX(ts) AS ts FROM {{0}} t {clauses}"] * 4,
                         "SELECT DISTINCT k, g, MOD(v, 2) AS v, TIMESTAMP '2026-01-01 00:00:00' AS ts FROM {0} t")
        return both(text, self.below(depth))

    def windowed(self, rows: Query, shape: str, step: int, keys: list[str] | None = None) -> Query:
        """`rows` with window_start, window_end and window_time."""
        size = 3 * step
        lengths = f"{seconds(step)}, {seconds(size)}" if shape in ("HOP", "CUMULATE") else seconds(step)
        by = f" PARTITION BY ({', '.join(keys)})" if keys and shape == "SESSION" else ""
        stream = (f"WITH w AS ({rows.stream}) "
                  f"SELECT * FROM TABLE({shape}(TABLE w{by}, DESCRIPTOR(ts), {lengths}))")

        def floor(length: int) -> str:
            return f"epoch_ms(epoch_ms(ts) // {length * 1000} * {length * 1000})"

        source = f"({rows.batch}) t"
        if shape == "TUMBLE":
            start, end = floor(step), f"{floor(step)} + {seconds(step)}"
        elif shape == "HOP":
            source += ", range(3) r(n)"
            start = f"{floor(step)} - n * {seconds(step)}"
            end = f"{start} + {seconds(size)}"
        elif shape == "CUMULATE":
            start, end = floor(size), f"{floor(size)} + n * {seconds(step)}"
            source += f", range(1, 4) r(n) WHERE ts < {end}"
        else:
            within = f"PARTITION BY {', '.join(['1', *(keys or [])])}"
            opens = f"ts > LAG(ts) OVER ({within} ORDER BY ts) + {seconds(step)}"
            source = (f"(SELECT *, COUNT(*) FILTER (opens) OVER ({within} ORDER BY ts) AS n "
                      f"FROM (SELECT *, {opens} AS opens FROM {source}))")
            start, end = f"MIN(ts) OVER ({within}, n)", f"MAX(ts) OVER ({within}, n) + {seconds(step)}"
        return Query(stream, f"SELECT {COLUMNS}, {start} AS window_start, {end} AS window_end, "
                             f"{end} - INTERVAL 1 MILLISECOND AS window_time FROM {source}")

    def window_group(self, depth: int) -> Query:
        keys, shape = self.keys(), self.pick("TUMBLE", "HOP", "CUMULATE", "SESSION")
        rows = self.windowed(self.below(depth, True), shape, self.random.randint(1, 6), keys)
        by = ", ".join(["window_start", "window_end", "window_time", *keys])
        query = both(f"SELECT {self.grouped(keys)}, window_time AS ts FROM {{0}} t GROUP BY {by}", rows)
        return replace(query, timed=True)

    def window_top(self, depth: int) -> Query:
        shape = self.pick("TUMBLE", "HOP", "CUMULATE")
        rows = self.windowed(self.below(depth, True), shape, self.random.randint(2, 6))
        by = ", ".join(["window_start", "window_end", *self.keys()[:1]])
        ranked = f"SELECT *, ROW_NUMBER() OVER (PARTITION BY {by} ORDER BY {self.order(True)}) AS r FROM {{0}} t"
        query = both(f"SELECT k, g, v + r AS v, window_time AS ts FROM ({ranked}) u WHERE r <= 2", rows)
        return replace(query, timed=True)

    def window_join(self, depth: int) -> Query:
        shape, step = self.pick("TUMBLE", "HOP"), self.random.randint(2, 6)
        sides = [self.windowed(self.below(depth, True), shape, step) for _ in range(2)]
        same_window = "l.window_start = r.window_start AND l.window_end = r.window_end"
        return self.joined(sides, f"l.k = r.k AND {same_window}")

    def frame(self, units: str, bound: Callable[[int], str]) -> str:
        near, far = sorted(self.random.sample(range(1, 9), 2))
        return units + " BETWEEN " + self.pick(
            "UNBOUNDED PRECEDING AND CURRENT ROW", *[f"{bound(far)} PRECEDING AND CURRENT ROW"] * 3,
            f"{bound(far)} PRECEDING AND {bound(near)} PRECEDING", "CURRENT ROW AND UNBOUNDED FOLLOWING",
            f"{bound(near)} PRECEDING AND {bound(far)} FOLLOWING")

    def time_over(self, depth: int) -> Query:
        rows = self.below(depth, True)
        window = f"{self.partition()} ORDER BY ts"
        calls = [f"{self.aggregate(True)} OVER ({window} {self.frame('RANGE', seconds)})"]
        if rows.untied:
            calls += [f"{self.aggregate(True)} OVER ({window} {self.frame('ROWS', str)})",
                      f"{self.pick('LAG(v)', 'LEAD(v, 2)', 'LAG(v, 1, k)', 'ROW_NUMBER()')} OVER ({window})"]
        call = self.pick(*calls)
        query = both(f"SELECT k, g, {call} AS v, ts FROM {{0}} t", rows)
        return replace(query, timed="FOLLOWING" not in call and "LEAD" not in call, untied=rows.untied)

    def over(self, depth: int) -> Query:
        partition, call = self.partition(), self.aggregate(True)
        value = self.pick(
            f"{call} OVER ({partition})",
            f"{self.pick(call, 'RANK()', 'DENSE_RANK()')} OVER ({partition} ORDER BY {self.order(False)})",
            f"{self.pick('ROW_NUMBER()', 'LAG(v)', 'LEAD(k)')} OVER ({partition} ORDER BY {self.order(True)})",
            f"{call} OVER ({partition} ORDER BY {self.order(True)} {self.frame('ROWS', str)})",
            f"{call} OVER ({partition} ORDER BY COALESCE(v, 0) {self.pick('ASC', 'DESC')} "
            f"{self.frame('RANGE', str)})")
        return both(f"SELECT k, g, {value} AS v, ts FROM {{0}} t", self.below(depth))

    def first_row(self, depth: int) -> Query:
        rows = self.below(depth, True)
        order = f"ts {self.pick('ASC', 'DESC')}" if rows.untied else self.order(True)
        ranked = f"SELECT *, ROW_NUMBER() OVER (PARTITION BY k, g ORDER BY {order}) AS r FROM {{0}} t"
        query = both(f"SELECT {COLUMNS} FROM ({ranked}) u WHERE r = 1", rows)
        return replace(query, timed=order == "ts ASC", untied=rows.untied)

    def top(self, depth: int) -> Query:
        function = self.pick("ROW_NUMBER", "ROW_NUMBER", "RANK", "DENSE_RANK")
        order = self.order(function == "ROW_NUMBER")
        ranked = f"SELECT *, {function}() OVER ({self.partition()} ORDER BY {order}) AS r FROM {{0}} t"
        places = self.pick("r = 1", "r <= 3", "r < 6", "r = 2", "r BETWEEN 2 AND 4")
        text = f"SELECT k, g, {self.pick('v', 'v + r')} AS v, ts FROM ({ranked}) u WHERE {places}"
        return both(text, self.below(depth))

    def limit(self, depth: int) -> Query:
        count = f"LIMIT {self.random.randint(1, 20)}{self.pick('', ' OFFSET 2')}"
        return both(f"SELECT * FROM {{0}} t ORDER BY {self.order(True)} {count}", self.below(depth))

    def joined(self, sides: list[Query], on: str) -> Query:
        if self.random.random() < 0.4:
            on += " AND " + self.pick("l.v < r.v", self.condition("l."), self.condition("r."))
        kind = self.pick("INNER", "LEFT", "RIGHT", "FULL")
        v = self.pick("l.v + r.v", "COALESCE(r.v, l.v)", "l.v")
        query = both(f"SELECT COALESCE(l.k, r.k) AS k, {self.pick('l.g', 'r.g')} AS g, {v} AS v, l.ts "
                     f"FROM {{0}} l {kind} JOIN {{1}} r ON {on}", *sides)
        return replace(query, timed=kind == "INNER" and "BETWEEN" in on)

    def join(self, depth: int) -> Query:
        on = self.pick("l.k = r.k", "l.k = r.k AND l.g = r.g", "l.k = r.v", "l.v IS NOT DISTINCT FROM r.v",
                       "l.v > r.v + 15")
        return self.joined([self.below(depth), self.below(depth)], on)

    def interval_join(self, depth: int) -> Query:
        before, after = (seconds(self.random.randint(0, 6)) for _ in range(2))
        on = f"l.k = r.k AND l.ts BETWEEN r.ts - {before} AND r.ts + {after}"
        return self.joined([self.below(depth, True), self.below(depth, True)], on)

    def union_all(self, depth: int) -> Query:
        sides = [self.below(depth, self.random.random() < 0.7) for _ in range(2)]
        query = both("SELECT * FROM {0} l UNION ALL SELECT * FROM {1} r", *sides)
        return replace(query, timed=all(side.timed for side in sides))

    def set_operation(self, depth: int) -> Query:
        operation = self.pick("UNION", "INTERSECT", "EXCEPT", "INTERSECT ALL", "EXCEPT ALL")
        rows = f"SELECT k, g FROM {{0}} l {operation} SELECT k, g FROM {{1}} r"
        text = f"SELECT k, g, k AS v, TIMESTAMP '2026-01-01 00:00:00' AS ts FROM ({rows}) u"
        return both(text, self.below(depth), self.below(depth))

    def subquery(self, depth: int) -> Query:
        negated, related = self.pick("", "NOT"), self.pick("r.k = l.k", "r.g = l.g", "r.k = l.k AND r.g = l.g")
        where = self.pick(related, self.condition("r."), f"{related} AND {self.condition('r.')}")
        scalar = f"(SELECT {self.pick('COUNT(*)', 'MAX(r.v)', 'SUM(r.v)')} FROM {{1}} r WHERE {where})"
        test = self.pick(f"l.v {negated} IN (SELECT r.v FROM {{1}} r WHERE {where})",
                         f"{negated} EXISTS (SELECT 1 FROM {{1}} r WHERE {where} AND r.v > l.v)",
                         f"l.v < {scalar}")
        text = self.pick(*[f"SELECT * FROM {{0}} l WHERE {test}"] * 2,
                         f"SELECT * FROM {{0}} l WHERE {test} OR {self.condition('l.')}",
                         f"SELECT k, g, {scalar} AS v, ts FROM {{0}} l")
        return both(text, self.below(depth), self.below(depth))
