"""`python -m certified_logei`."""

import sys

from certified_logei.cli import main

if __name__ == "__main__":
    sys.exit(main())
