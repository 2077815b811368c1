"""Numbers as people and programs write them: with commas, currencies, or as printed arrays."""

import re

import numpy as np
import polars as pl

from foretree.data.actions import MAX_GUESSED_LABELS

#: What historians and home automation write while a sensor gives nothing.
OFFLINE = r"(?i)^(unavailable|unknown|bad([ _].*)?|i/o timeout|.*no (good )?data.*|comm fail)$"
#: Among numbers these are no readings either: of PI, of loggers, of C, and of Stata and SAS.
NO_READING = (
    rf"{OFFLINE}|^(shutdown|pt created|intf shut|scan off|calc failed|not connect|undefined|ovf"
    r"|(over|under) ?range|burnout|-?nan\(\w+\)|-?1\.#(qnan|ind)0*|\.[a-z]|-+|\*+)$"
)
_SETTING = r"(?i)^(shutdown|bad|\*+)$"  # those that are as likely a grade, or something done
_EITHER = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|EUR|USD|GBP|CHF|CAD|AUD|JPY|CNY|INR|SEK|NOK|DKK|PLN|kr\.?|zł)"
_NUMBER = r"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[-+]?inf|nan)"
_ROW = rf"\s*{_NUMBER}(?:[,\s]+{_NUMBER})*[,\s]*"
_ARRAY = rf"^\s*(?:\[{_ROW}\]|\({_NUMBER}(?:, {_NUMBER})+\))\s*$"
_CODE = r"-99|-?9{3,}(\.9+)?|-?9\.91?e\+37"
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
    plain = text
    if text.str.contains(r"[^0-9.,eE+-]|-$").any():
        plain = (
            text.str.normalize("NFKC")
            .str.replace_all("[\u2212\u2013]", "-")
            .str.replace(r"^([-+]) +", "$1")
            .str.replace(r"(\d)D([-+]\d+)$", "${1}e$2")  # as Fortran writes exponents
            .str.replace(rf"^{_CURRENCY} *-$", "0")
            .str.replace(rf"^([-+(]?) ?{_CURRENCY} *([-+(]?[0-9.])", "$1$2")
            .str.replace(rf"([0-9]) ?{_CURRENCY}(\)?)$", "$1$2")
            .str.replace(r"^\(([0-9].*)\)$", "-$1")
            .str.replace(r"^([0-9].*)-$", "-$1")
        )
        spaced = plain.str.contains("^[+-]?[0-9]{1,3}([ '\u2019][0-9]{3})+([.,][0-9]*)?$")
        plain = plain.str.replace_all("[ '\u2019]", "").zip_with(spaced, plain)
    return _with_point(plain), _with_point(plain.str.replace_many([",", "."], [".", ","]))


def _with_point(text: pl.Series) -> pl.Series:
    ungrouped = text.str.replace_all(",", "", literal=True)
    return ungrouped.zip_with(text.str.contains(_GROUPED), text).cast(pl.Float64, strict=False)


def looks_grouped(text: pl.Series) -> bool:
    """Whether a column such as 980, 1.251 looks like whole numbers with thousands points."""
    return text.str.contains(r"^\D*[1-9]\d{0,2}\.\d{3}\D*$").any() and (
        text.str.contains(rf"^-?\d+$|\d ?{_CURRENCY}$").any()
    )


def mark_in_doubt(text: pl.Series) -> bool:
    """Whether these cells of a file leave room for a decimal comma."""
    pointed = text.filter(text.str.contains(".", literal=True))
    either = pointed.filter(pointed.cast(pl.Float64, strict=False).is_not_null()).str.contains(
        _EITHER
    )
    commas = readings(text.filter(text.str.contains(",", literal=True)))
    return (either.any() and either.all()) or any(each.count() for each in commas)


def currencies(text: pl.Series) -> list[str]:
    return text.str.extract(_CURRENCY, 0).drop_nulls().unique().sort().to_list()


def leads_with_currency(text: pl.Series) -> bool:
    return text.str.contains(r"^[-+(]?(US)?[$£¥₹]|^[-+(]?\p{Sc}\d+,\d{3}$").any()


def is_mostly(found: pl.Series, text: pl.Series) -> bool:
    """Whether at least half of the cells of `text` that are not blank were `found`."""
    return 2 * found.sum() >= text.count() > 0


def has_units(text: pl.Series) -> bool:
    """Whether a column holds amounts such as `12.5 kg` or `40%`, which are no categories."""
    amount = r"^[+-]?(\d[\d.,]* ?[%°].?|\d+[.,]\d+ ?\p{L}\S{0,5}|\p{Sc}[\d.,]+ ?[kKMB])$"
    return is_mostly(text.str.contains(amount), text)


def without_failed(text: pl.Series) -> pl.Series:
    """With null for `NO_READING`. Where a few numbers repeat, a word may be one more label."""
    digits = text.filter(text.str.contains(r"^\W*\d"))
    if not len(digits) or not (failed := text.str.contains(NO_READING).fill_null(False)).any():
        return text
    if digits.n_unique() <= min(MAX_GUESSED_LABELS, len(digits) / 2):
        failed &= ~text.str.contains(_SETTING).fill_null(False)
    return text.set(failed, None)


def missing_codes(numbers: pl.Series) -> list[float]:
    """Numbers such as -999, or an instrument's 9.9e37, that lie far from all the others."""
    rest = numbers.gather_every(1 + len(numbers) // 10**5).cast(pl.Float64).drop_nans().drop_nulls()
    values, codes = rest.to_numpy(), list[float]()
    for end in (np.min, np.max):
        while len(values) and re.fullmatch(_CODE, f"{(code := float(end(values))):.7g}"):
            values, codes = values[values != code], [*codes, code]
    return [x for x in codes if len(values) and 0 < 5 * np.ptp(values) < abs(values - x).min()]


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
