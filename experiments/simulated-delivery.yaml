# Four simulated hosts with planted faults. Try: gridsoak run acceptance.yaml --lab simulated-delivery.yaml
# The model's boards hang on all their cores, as the real ones did, so each gets more margin here.
x-sound: &sound {margin_mv: 20}
hosts:
  good:
    backend: simulated
    devices:
      - {id: g0, board: n150, flaws: *sound}
      - {id: g1, board: n150, flaws: *sound}
      - {id: g2, board: n150, flaws: *sound}
  mixed:
    backend: simulated
    devices:
      - {id: word, board: n150, flaws: {margin_mv: 20, bad_word: true}}
      - {id: narrow, board: n150, flaws: {margin_mv: 20, pcie_width: 8}}
      - {id: bit, board: n150, flaws: {margin_mv: 20, wrong_bit: true}}
      - {id: fading, board: n150, flaws: {margin_mv: 20, fade: 30%}}
  sags:
    backend: simulated
    options: {sag_mv: 30}
    devices:
      - {id: s0, board: n150, flaws: *sound}
      - {id: s1, board: n150, flaws: *sound}
  slows:
    backend: simulated
    options: {sag_speed: 0.8}
    devices:
      - {id: t0, board: n150, flaws: *sound}
      - {id: t1, board: n150, flaws: *sound}
