"""The only unquoted words that a model's query may send to a database.

Every name in the query is quoted first, so these are its keywords, types and functions. None of
them reads a table, a file or a setting, or changes anything.
"""

_KEYWORDS = """
select distinct all on as from join inner left right full outer cross natural lateral using where
group by having order asc desc nulls first last limit offset fetch next only with ties recursive
union intersect except minus and or not in is null true false between like ilike glob escape exists
any some case when then else end over partition window rows range groups row unbounded preceding
following current filter within rollup cube grouping sets values for at zone leading trailing both
interval separator div
"""
_TYPES = """
int integer smallint bigint signed unsigned decimal numeric number real float double precision
boolean text char varchar varchar2 date time timestamp timestamptz datetime
"""
_AGGREGATES = """
count sum total avg min max stddev stddev_pop stddev_samp variance var_pop var_samp median corr
percentile_cont percentile_disc bool_and bool_or group_concat string_agg listagg row_number rank
dense_rank percent_rank cume_dist ntile lag lead first_value last_value nth_value
"""
_SCALARS = """
cast coalesce nullif ifnull nvl iif if decode greatest least abs round trunc truncate floor ceil
ceiling mod power sqrt exp ln log sign lower upper length char_length trim ltrim rtrim btrim substr
substring replace concat concat_ws instr position strpos split_part starts_with to_char to_number
"""
_DATES = """
now current_date current_time current_timestamp sysdate extract date_part date_trunc age to_date
to_timestamp strftime julianday unixepoch date_format date_add date_sub datediff timestampdiff
add_months months_between last_day year quarter month week day hour minute second dow isodow doy
epoch
"""

ALLOWED_WORDS = frozenset(f"{_KEYWORDS} {_TYPES} {_AGGREGATES} {_SCALARS} {_DATES}".split())
