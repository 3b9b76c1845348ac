import sys

from asktree.cli import main

sys.exit(main())
