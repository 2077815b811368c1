"""Reading, checking and writing logs. `read.read_log` goes through these stages:

1. Files become a `table.Table`, which carries the `options`: see `sources` and `formats`.
2. Columns get their `roles`. `readings` and `stages` first reshape a table that needs it.
3. Rows are put in `order` as `episodes`, with their `endings`, `blanks` and `dropouts`.
4. `choice` picks the observed columns, and asks about those that `leaks` suspects.
5. `assembly` makes `Transitions` of the `observations`, `decisions` and `rewards`.
"""
