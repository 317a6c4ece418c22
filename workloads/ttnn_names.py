"""What the tenstorrent back end and its workloads must agree on."""

# With either set, ttnn leaves the cards alone, and a pass would be no verdict on them.
FAKE_DEVICE_VARIABLES = frozenset({"TT_METAL_MOCK_CLUSTER_DESC_PATH", "TT_METAL_SIMULATOR"})
CANNOT_OPEN = "ttnn cannot open the device"  # on these words, the guard has it reset
