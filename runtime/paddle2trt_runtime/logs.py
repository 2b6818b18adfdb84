"""Keeping our loggers quiet until the user asks for more."""

import logging


def keep_quiet(package: str) -> None:
    """Importing Paddle makes the root logger print INFO, which a package would inherit."""
    if not (logger := logging.getLogger(package)).level:
        logger.setLevel(logging.WARNING)
