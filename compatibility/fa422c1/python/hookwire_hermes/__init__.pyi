import contextlib
import logging
import os
from typing import Any
log = logging.getLogger('hookwire')

def register(ctx: Any) -> None:
    ...
