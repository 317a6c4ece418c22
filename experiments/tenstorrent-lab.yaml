# The lab of the other tenstorrent-*.yaml files, with commented examples of further hosts.
# Edit it, then see what gridsoak finds: gridsoak devices --lab tenstorrent-lab.yaml
hosts:
  here:                                   # with no `ssh`, the host is this machine
    backend: tenstorrent
    python: /opt/tt-metal/python_env/bin/python     # the Python that has ttnn
    env:
      # Where tt-smi, tt-flash and the `python` of command workloads are looked for.
      PATH: /opt/tt-metal/python_env/bin:/usr/local/bin:/usr/bin:/bin

  # loudbox:
  #   ssh: me@loudbox
  #   backend: tenstorrent
  #   python: /opt/tt-metal/python_env/bin/python
  #   expect: {t3k: 1}                    # says so if a card or a cable has dropped out
  #   options:
  #     cluster_desc: /etc/tt/cluster_descriptor.yaml   # the cables, even while the cards are in use
  #   commands:                           # evidence from a hung chip, taken before the kill and the reset
  #     triage: [python, /opt/tt-metal/tools/tt-triage.py, --run=dump_running_operations,
  #              "--inspector-rpc-port={inspector_port}"]

  # shared:
  #   ssh: me@shared
  #   backend: tenstorrent
  #   only: [010001451170c0cf]            # the other cards are someone else's, so this host is never flashed

  # old-stack:                            # several cards, and a tt-metal that cannot be pinned by address
  #   ssh: me@old-stack
  #   backend: tenstorrent
  #   options: {pinning: wrap}
  #   wrap: [bwrap, --dev-bind, /, /, --tmpfs, /dev/tenstorrent,
  #          --dev-bind, "/dev/tenstorrent/{node}", "/dev/tenstorrent/{node}",
  #          --unsetenv, TT_VISIBLE_DEVICES, --die-with-parent]
