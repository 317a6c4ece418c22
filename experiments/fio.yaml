# fio on the disk under this folder: a minute of random writes, each read back and checked.
# For more disks, list a device for each, with a folder on it. fio makes its own file there, and removes it.
name: fio
lab:
  hosts:
    localhost:
      backend: shell
      devices:
        - {id: this-disk, board: disk, env: {FOLDER: .}}
matrix:
  workload: [fio]
outliers: {suspect: 25%, slow: 50%}  # a disk's speed scatters
workloads:
  fio:
    command: [sh, -c, 'exec fio --directory="$FOLDER" "$@"', sh, --name=gridsoak, "--filename=gridsoak-{cell_id}.fio",
              --unlink=1, --thread, "--size={size}", --rw=randwrite, --bs=4k, --direct=1, --verify=crc32c,
              --verify_backlog=1024, --verify_state_save=0, --time_based, "--runtime={seconds}", --eta=always]
    params: {seconds: 60, size: 256M}
    # Its status line goes on while a job is stuck, but without these figures.
    alive: '[rw]=[1-9][\d.]*[kM]? IOPS'
    success: 'issued rwts: total=[1-9]\d*,[1-9]'  # it has both written and read back
    mismatch: 'verify failed|verify: bad'
    error: 'No space left|Permission denied|not a directory|does not support direct|size too small|need to specify size|failed parsing|unrecognized option'
    metrics:
      write_iops: 'w=([\d.]+[kM]?) IOPS|write: IOPS=([\d.]+[kM]?)'
    timeouts: {start: 5m, stall: 30s}
