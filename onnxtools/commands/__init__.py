"""One module for each subcommand, with `EXAMPLES`, `add_arguments(parser)` and `run(args)`."""
