"""`python -m onnxtools`."""

import sys

from onnxtools.cli import main

sys.exit(main())
