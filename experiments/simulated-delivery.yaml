# Four simulated hosts with planted faults. Try: gridsoak run acceptance.yaml --lab simulated-delivery.yaml
# The model's boards hang on all their cores, as the real ones did, so each gets more margin here.
x-sound: &sound {margin_mv: 20}
hosts:
  h1:  # sound
    backend: simulated
    devices:
      - {id: SN11, board: n150, flaws: *sound}
      - {id: SN12, board: n150, flaws: *sound}
      - {id: SN13, board: n150, flaws: *sound}
  h2:  # each card has a fault of its own
    backend: simulated
    devices:
      - {id: SN21, board: n150, flaws: {margin_mv: 20, bad_word: true}}
      - {id: SN22, board: n150, flaws: {margin_mv: 20, pcie_width: 8}}
      - {id: SN23, board: n150, flaws: {margin_mv: 20, wrong_bit: true}}
      - {id: SN24, board: n150, flaws: {margin_mv: 20, fade: 30%}}
  h3:  # its supply sags under full load
    backend: simulated
    options: {sag_mv: 30}
    devices:
      - {id: SN31, board: n150, flaws: *sound}
      - {id: SN32, board: n150, flaws: *sound}
  h4:  # it slows under full load
    backend: simulated
    options: {sag_speed: 0.8}
    devices:
      - {id: SN41, board: n150, flaws: *sound}
      - {id: SN42, board: n150, flaws: *sound}
