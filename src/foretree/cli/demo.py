"""`foretree demo`."""

from foretree.cli.output import Json, Seed, emit


def demo(seed: Seed = 0, json: Json = False) -> None:
    """Learn to navigate from raw pixels."""
    from foretree.experiments import pixels

    emit(*pixels.demo(seed), json)
