import sys

from aoa.studies.cli import main

sys.exit(main())
