import sys

from psi._command.main import main

sys.exit(main())
