"""Arrays that were saved as text, as pandas does with a column of lists or NumPy arrays."""

import polars as pl

_NUMBER = r"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[-+]?inf|nan)"
_ROW = rf"\s*{_NUMBER}(?:[,\s]+{_NUMBER})*[,\s]*"
_ARRAY = rf"^\s*(?:\[{_ROW}\]|\({_NUMBER}(?:, {_NUMBER})+\))\s*$"


def as_lists(text: pl.Series) -> pl.Series:
    """Cells such as `[0.5, 2]`, `[0.5 2. ]` or `(0.5, 2)` as lists, if all are equally long."""
    cells = text.drop_nulls()
    if not (len(cells) and cells[:1].str.contains(_ARRAY)[0] and cells.str.contains(_ARRAY).all()):
        return text
    lists = text.str.extract_all(_NUMBER).cast(pl.List(pl.Float64))
    return lists if lists.list.len().drop_nulls().n_unique() == 1 else text
