"""The command line."""

import sys


def main() -> None:
    from einloom.cli.commands import app
    from einloom.ir import Error

    try:
        app(prog_name="einloom")
    except (Error, MemoryError) as error:
        sys.exit(f"einloom: {str(error) or 'out of memory'}")
