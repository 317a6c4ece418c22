"""`python -m orchestrator` is the `gridsoak` command."""

from orchestrator.cli import main

main()
