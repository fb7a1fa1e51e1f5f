import sys

from langmem_nodes.cli.main import main

sys.exit(main())
