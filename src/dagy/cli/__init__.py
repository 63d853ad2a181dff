"""The `dagy` command."""

import gc


def main() -> None:
    # Starting makes many objects and frees none, and the usual threshold has them searched again and again.
    gc.set_threshold(50_000)
    # Worker processes import the script that started their owner, and have no use for the commands.
    from dagy.cli.app import run_command

    run_command()
