import sys
from contextlib import contextmanager

from gridsoak import Engine, Shape


class AcmeMatmul(Engine):
    shape = Shape(8, 8, 8)
    tolerance = 0.1

    def run(self, iterations):
        sum(range(1000 * iterations))

    def reference_errors(self):
        return [0.0]

    def changed_chips(self):
        return []


@contextmanager
def open_engine(settings, options, job):
    job.note("engine", f"acme on lane {options['lane']}, preloaded {'colorsys' in sys.modules}")
    yield AcmeMatmul()
