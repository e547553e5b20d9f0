import sys

from fedrw._command import main

sys.exit(main())
