"""The `foretree` command. Commands import what they need when they run, so `--help` is quick."""

import atexit
import gc
import io
import signal
import sys
import warnings

import typer

from foretree.cli import act, collect, evaluate, experiments, export, fit, identify, logs, train
from foretree.support.errors import described

app = typer.Typer(
    help="Learn a control policy from a log or from very few trials.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    *(experiments.demo, logs.check, identify.identify, fit.fit, train.train, collect.collect),
    *(evaluate.evaluate, fit.retarget, act.act, export.export),
):
    app.command()(_command)
app.add_typer(experiments.app, name="reproduce")


def main() -> None:
    """Run the command, and report foreseeable failures without a traceback."""
    # Numba and Polars make very many lasting objects. Searching them for garbage, as they load and
    # again at exit, would take a quarter of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C: keep what there is
    try:
        app(windows_expand_args=False)  # `sensor_*` is a pattern of columns, not of files
    except Exception as error:
        if (message := described(error)) is None:
            raise
        sys.exit(f"Error: {message}")
