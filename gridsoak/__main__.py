"""`python -m gridsoak` is the `gridsoak` command."""

from orchestrator.cli import main

main()
