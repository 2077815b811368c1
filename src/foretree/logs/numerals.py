"""Numbers as people write them: decimal commas, grouped thousands, accountants' minus signs."""

import polars as pl

_EITHER = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"
_GROUPED = r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$"


def plain(text: pl.Series) -> pl.Series | None:
    """The numbers, if every cell is one as programs write it and no mark is in doubt."""
    if text.head(8).cast(pl.Float64, strict=False).null_count() > text.head(8).null_count():
        return None
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count() or text.str.contains(_EITHER).any():
        return None
    return numbers


def readings(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each cell as a number if the decimal mark is a point, and if it is a comma; else null."""
    plain = (
        text.str.normalize("NFKC")
        .str.replace_all("[\u2212\u2013]", "-")
        .str.replace(r"^\((\d.*)\)$", "-$1")
        .str.replace(r"^(\d.*)-$", "-$1")
    )
    spaced = plain.str.contains("^[+-]?\\d{1,3}([ '\u2019]\\d{3})+([.,]\\d*)?$")
    plain = plain.str.replace_all("[ '\u2019]", "").zip_with(spaced, plain)
    return _with_point(plain), _with_point(plain.str.replace_many([",", "."], [".", ","]))


def _with_point(text: pl.Series) -> pl.Series:
    ungrouped = text.str.replace_all(",", "", literal=True)
    return ungrouped.zip_with(text.str.contains(_GROUPED), text).cast(pl.Float64, strict=False)


def looks_grouped(text: pl.Series) -> bool:
    """Whether a column such as 980, 1.250 looks like whole numbers with thousands points.

    A program that pads 1.25 to three decimals would have padded 980 too.
    """
    return text.str.contains(r"^-?[1-9]\d{0,2}\.\d\d0$").any() and (
        text.str.contains(r"^-?\d+$").any()
    )


def is_mostly(found: pl.Series, text: pl.Series) -> bool:
    """Whether at least half of the cells of `text` that are not blank were `found`."""
    return 2 * found.sum() >= text.count() > 0


def has_units(text: pl.Series) -> bool:
    """Whether a column holds amounts such as `12.5 kg`, `40%` or `$3`, which are no categories."""
    number = r"[+-]?\d[\d.,]*"
    amount = rf"^(-?\p{{Sc}} ?{number}|{number} ?[%°\p{{Sc}}].?|[+-]?\d+[.,]\d+ ?\p{{L}}\S{{0,5}})$"
    return is_mostly(text.str.contains(amount), text)
