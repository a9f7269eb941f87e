"""The doppio command on the stand-in: python -m tests.stand_in serve --example --device cuda"""

import sys

from doppio.cli.main import main
from doppio.runtime.cuda import libraries
from tests.stand_in import libraries_of
from tests.stand_in.machine import Machine

machine = Machine()
libraries.load = lambda: libraries_of(machine)
try:
    main()
finally:
    if machine.violations:
        sys.exit("\n".join(machine.violations))
