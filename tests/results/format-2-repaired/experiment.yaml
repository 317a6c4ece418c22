name: repaired
matrix: {workload: [own, ring]}
isolate: true
workloads:
  own: {command: [sh, -c, 'echo step 1; echo speed 101'], progress: 'step (\d+)', metrics: {speed: 'speed (\d+)'}}
  ring: {per: host, command: [sh, -c, 'echo step 1; case {devices} in *bad*) exit 1; esac'], progress: 'step (\d+)'}
lab:
  hosts:
    left: {backend: shell, devices: [{id: a, board: t4}, {id: b, board: t4}, {id: c, board: t4}, {id: new, board: t4}]}
