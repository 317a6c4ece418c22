# A rehearsal with no card: real ttnn builds every program for its mock device, which computes nothing.
# The rows are `simulated`, with no throughput and no checked output.
# `make .venv-ttnn/installed`, in a checkout of gridsoak, makes the Python that is named here.
name: tenstorrent-mock
lab:
  hosts:
    n150: {backend: tenstorrent, python: &python ../.venv-ttnn/bin/python, options: {mock: n150}}
    n300: {backend: tenstorrent, python: *python, options: {mock: n300}}
    t3k: {backend: tenstorrent, python: *python, options: {mock: t3k}}
matrix:
  workload: [ff1, ff1_gelu, lm_head]
  grid: [1x8, 2x8, 3x8, 4x8, 5x8, 6x8, 7x8, 8x8, 8x7, 8x6, 8x5, 8x4, 8x3, 8x2, 8x1]
iterations: 10
