"""A no-op cell for Hydra's --multirun."""

import hydra


@hydra.main(version_base=None)
def cell(config):
    pass


if __name__ == "__main__":
    cell()
