"""On the PYTHONPATH of a whole run, this puts the stand-in in the place of NVML's bindings."""

import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path

elsewhere = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
spec = importlib.machinery.PathFinder.find_spec("pynvml", elsewhere)
sys.modules["pynvml"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["pynvml"])
sys.modules["pynvml"] = importlib.import_module("nvml_library").OnDisk(Path(os.environ["STANDIN_ROOT"]))
