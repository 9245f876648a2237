import sys

from pretrain.cli.main import main

sys.exit(main())
