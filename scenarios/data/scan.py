"""SQL that reads the file in DuckDB's variable `path` as it stands, into columns c0, c1, ...

Each query also has `ragged`, which is true for a row with too few or too many cells.
"""

from bidsim.scenarios.data.layout import WHOLE_LINES, TextLayout

PARQUET = "read_parquet(getvariable('path'), hive_partitioning = false)"


def parquet(width: int) -> str:
    names = ", ".join(f"c{k}" for k in range(width))
    return f"SELECT *, false AS ragged FROM {PARQUET} AS t({names})"


def text(layout: TextLayout, gzipped: bool, strict: bool) -> str:
    """The rows that are not empty, titles and header included: DuckDB's `skip` loses rows."""

    def read(names: list[str], delimiter: str, quote: str) -> str:
        columns = ", ".join(f"{name}: 'VARCHAR'" for name in names)
        # With this nullstr an empty cell is '', and only a missing one is NULL.
        return f"""read_csv(getvariable('path'), columns = {{{columns}}}, auto_detect = false,
            header = false, delim = chr({ord(delimiter)}), quote = '{quote}', escape = '{quote}',
            nullstr = chr(1), null_padding = true, strict_mode = {strict}, parallel = {strict},
            compression = '{"gzip" if gzipped else "none"}', hive_partitioning = false)"""

    width = layout.width
    if layout.delimiter == " ":  # DuckDB's reader cannot split on runs of spaces
        names = [f"c{k}" for k in range(width + 1)]
        words = "string_split(replace(replace(line, chr(9), ' '), '\"', ''), ' ')"
        source = f"""(SELECT {", ".join(f"words[{k + 1}] AS c{k}" for k in range(width + 1))} FROM (
            SELECT list_filter({words}, lambda word: word <> '') AS words
            FROM {read(["line"], WHOLE_LINES, "")}))"""
    else:
        names = [f"c{k}" for k in range(max(width, layout.longest))]
        source = read(names, layout.delimiter, "" if layout.delimiter == WHOLE_LINES else '"')

    def any_filled(cells: list[str]) -> str:
        return f"ltrim(concat({', '.join(cells)}), ' ') <> ''" if cells else "false"

    # Only a row whose first cell is empty or starts with a space needs a closer look.
    return f"""SELECT *, c{width - 1} IS NULL OR {any_filled(names[width:])} AS ragged FROM {source}
        WHERE CASE WHEN c0 >= '!' THEN true ELSE {any_filled(names)} END"""
