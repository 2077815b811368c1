"""Arrays that were saved as text, as pandas does with a column of lists or NumPy arrays."""

import polars as pl

_NUMBER = r"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[-+]?inf|nan)"
_ROW = rf"\s*{_NUMBER}(?:[,\s]+{_NUMBER})*[,\s]*"
_ARRAY = rf"^\s*(?:\[{_ROW}\]|\({_NUMBER}(?:, {_NUMBER})+\))\s*$"


def as_lists(text: pl.Series) -> pl.Series:
    """Cells such as `[0.5, 2]`, `[0.5 2. ]` or `(0.5, 2)` as lists, if all are equally long."""
    first = text.drop_nulls()[:1]
    if not _bare(first).str.contains(_ARRAY).any():
        return text
    if not (bare := _bare(text)).str.contains(_ARRAY).all():
        return text
    lists = bare.str.extract_all(_NUMBER).cast(pl.List(pl.Float64))
    return lists if lists.list.len().drop_nulls().n_unique() == 1 else text


def _bare(text: pl.Series) -> pl.Series:
    """Without the types that NumPy prints round numbers in a list: `np.float32(0.5)`."""
    return text.str.replace_all(r"np\.\w+\(([^()]*)\)", "$1")
