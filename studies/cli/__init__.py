"""The `aoa-tune` command."""

from aoa.studies.cli.commands import main

__all__ = ["main"]
