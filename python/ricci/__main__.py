"""The `ricci` command, which is the same program that a C++ installation has."""

import os
import signal
import sys
from pathlib import Path

from ricci import _core


def main() -> None:
    program = Path(_core.__file__).parent / "bin" / "ricci"
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, ["ricci", *sys.argv[1:]])


if __name__ == "__main__":
    main()
