"""The client's logger. Messages quote users' text with %r, so that it cannot forge a line."""

import logging
import traceback


def _quote_traceback(record: logging.LogRecord) -> bool:
    """An exception's message may have line breaks. Formatters use `exc_text` if it is set."""
    if record.exc_info:
        text = "".join(traceback.format_exception(*record.exc_info))
        record.exc_text = "\n".join(f"  | {_escape(line)}" for line in text.splitlines())
    return True


def _escape(line: str) -> str:
    return line if line.isprintable() else repr(line)


log = logging.getLogger("fourfold")
log.addFilter(_quote_traceback)
