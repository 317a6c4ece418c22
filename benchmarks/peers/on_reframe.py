"""A no-op cell for ReFrame, which runs programs and no functions."""

import reframe
from reframe.core.builtins import sanity_function


@reframe.simple_test
class Cell(reframe.RunOnlyRegressionTest):
    valid_systems = valid_prog_environs = ["*"]  # noqa: RUF012
    executable = "true"

    @sanity_function
    def finished(self):
        return True
