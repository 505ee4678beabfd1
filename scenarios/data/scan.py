"""SQL that reads a file as it stands, into columns c0, c1, ...

Each query also has `ragged`, which is true for a row with too few or too many cells.
"""

from bidsim.scenarios.data.layout import WHOLE_LINES, TextLayout


def typed(width: int) -> str:
    """The rows of the view `source`, for Parquet and JSON."""
    names = ", ".join(f"c{k}" for k in range(width))
    return f"SELECT *, false AS ragged FROM source AS t({names})"


def text(layout: TextLayout, quoted: bool, check_quotes: bool, strict: bool) -> str:
    """The rows of the file in the variable `path` that are not empty.

    Titles and header are included, because DuckDB's `skip` loses rows. With `check_quotes`, a row
    is also ragged if a cell holds a line break and a row's worth of delimiters: two stray
    quotation marks have then swallowed the rows between them.
    """

    def read(names: list[str], delimiter: str, quote: str) -> str:
        columns = ", ".join(f"{name}: 'VARCHAR'" for name in names)
        # With this nullstr an empty cell is '', and only a missing one is NULL.
        return f"""read_csv(getvariable('path'), columns = {{{columns}}}, auto_detect = false,
            header = false, delim = chr({ord(delimiter)}), quote = '{quote}', escape = '{quote}',
            nullstr = chr(1), null_padding = true, strict_mode = {strict}, parallel = {strict},
            compression = 'none', hive_partitioning = false)"""

    width = layout.width
    if layout.delimiter == " ":  # DuckDB's reader cannot split on runs of spaces
        names = [f"c{k}" for k in range(width + 1)]
        words = "string_split(replace(replace(line, chr(9), ' '), '\"', ''), ' ')"
        source = f"""(SELECT {", ".join(f"words[{k + 1}] AS c{k}" for k in range(width + 1))} FROM (
            SELECT list_filter({words}, lambda word: word <> '') AS words
            FROM {read(["line"], WHOLE_LINES, "")}))"""
    else:
        names = [f"c{k}" for k in range(max(width, layout.longest))]
        source = read(names, layout.delimiter, '"' if quoted else "")

    def any_filled(cells: list[str]) -> str:
        return f"ltrim(concat({', '.join(cells)}), ' ') <> ''" if cells else "false"

    ragged = f"c{width - 1} IS NULL OR {any_filled(names[width:])}"
    if check_quotes:
        line, mark = f"concat({', '.join(names)})", f"chr({ord(layout.delimiter)})"
        ragged += f""" OR CASE WHEN contains({line}, chr(10)) OR contains({line}, chr(13)) THEN
            len(list_filter([{", ".join(names)}], lambda cell: regexp_matches(cell, '[\\r\\n]')
                AND len(string_split(cell, {mark})) >= {width})) > 0 END"""
    # Only a row whose first cell is empty or starts with a space needs a closer look.
    return f"""SELECT *, {ragged} AS ragged FROM {source}
        WHERE CASE WHEN c0 >= '!' THEN true ELSE {any_filled(names)} END"""
