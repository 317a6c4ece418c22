# Which grids hang, with and without the regulator's load line? 3 matmuls x 15 grids x 2 firmware builds.
# Put your two bundles in fw/, then: gridsoak run tenstorrent-grid-sweep.yaml --flash
# To sweep the firmware that is running, drop both `firmware` keys.
name: tenstorrent-grid-sweep
lab: tenstorrent-lab.yaml
matrix:
  firmware: [load-line, no-load-line]
  workload: [ff1, ff1_gelu, lm_head]
  grid: [1x8, 2x8, 3x8, 4x8, 5x8, 6x8, 7x8, 8x8, 8x7, 8x6, 8x5, 8x4, 8x3, 8x2, 8x1]
iterations: 1_000_000
timeouts: {start: 10m, stall: 2m}

# `reports` is the version in the bundle's manifest. Builds with and without load line may share one, and
# then only a flash by this run tells them apart.
# Firmware older than 18.3 needs a ttnn and a tt-smi of its time: see Old stacks in docs/tenstorrent.md.
firmware:
  load-line:
    bundle: fw/load-line.fwbundle
    reports: 80.10.3
    python: /opt/tt-old/bin/python
    env: {PATH: "/opt/tt-old/bin:/usr/local/bin:/usr/bin:/bin"}
  no-load-line:
    bundle: fw/no-load-line.fwbundle
    reports: 80.10.3
    python: /opt/tt-old/bin/python
    env: {PATH: "/opt/tt-old/bin:/usr/local/bin:/usr/bin:/bin"}
