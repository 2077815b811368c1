"""What the demo does with each made-up plant: from a CSV log to a policy and its report."""

import shlex
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

import foretree as ft
from foretree.logs.write import write_table
from foretree.support.atomic import write_beside
from foretree.support.errors import InputError
from foretree.support.text import titled


class Demo:
    """Writes `frame` to `log`, and the policy and its report beside it."""

    def __init__(
        self,
        frame: pl.DataFrame,
        log: Path,
        roles: dict[str, Any],
        learning: dict[str, Any],
        force: bool,
    ) -> None:
        log.parent.mkdir(parents=True, exist_ok=True)
        if force:
            write_table(frame, log)
        elif (written := write_beside(log, partial(write_table, frame))) != log:
            written.unlink()
            raise InputError(f"{log} holds another log. Give another --output, or --force.")
        self.log, self.saved, self.page = (
            log,
            log.with_suffix(".foretree"),
            log.with_suffix(".html"),
        )
        self.data = ft.read_log(log, **roles)
        self.policy = ft.fit(self.data, **learning)
        self.policy.save(self.saved)
        self.estimate = ft.evaluate(self.policy, self.data, seed=learning["seed"])
        ft.write_report(self.policy, self.data, self.page, estimate=self.estimate)
        self.fit = command("fit", log, **roles, **learning, output=self.saved, report=self.page)

    def told(
        self, title: str, shown: tuple[str, ...], lines: dict[str, str], **more: Any
    ) -> tuple[dict[str, Any], str]:
        """The result as data and as text. `lines` follow the facts of the estimate in `shown`."""
        facts = [fact for fact in self.estimate.facts() if fact[0] in (*shown, "Reason")]
        table = titled([("Verdict", self.estimate.verdict), *facts, *lines.items()])
        text = f"{title}, {self.log}.\n{table}\nOpen {self.page} for the report.\n\n"
        files = {"log": str(self.log), "policy": str(self.saved), "report": str(self.page)}
        result = files | {"estimate": self.estimate.to_json()} | more
        return result, text + "\n  ".join(["To do the same yourself:", *more["commands"]])


def command(*words: Any, **options: Any) -> str:
    """As a user would type it."""
    pairs = ((f"--{name.replace('_', '-')}", value) for name, value in options.items())
    return shlex.join(map(str, ["foretree", *words, *chain(*pairs)]))
