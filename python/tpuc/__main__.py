"""The `tpuc` command, for those who installed the Python package."""

import signal
import sys

from tpuc import _native, _script


def main() -> int:
    if _script.is_named(sys.argv[1:]):
        return _script.run(sys.argv[1:])
    # Python's own handler would not run until the command had finished.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command_line(sys.argv)


if __name__ == "__main__":
    sys.exit(main())
