"""No-op cells as bare actor calls or as Ray Tune trials, on the same lean Ray that gridsoak starts."""

import secrets
import sys
import tempfile

from orchestrator.cluster import node, ray_hooks


def main(mode, cells, slots, temp):
    if mode != "actors":  # Tune gives each trial a runtime environment, which takes an agent
        ray_hooks._NO_AGENTS.clear()
    node.start(node.Setup(temp, secrets.token_hex(32), None, None, None))
    import ray

    if mode == "actors":

        @ray.remote(num_cpus=0)
        class Slot:
            def cell(self):
                pass

        pool = ray.util.ActorPool([Slot.remote() for _ in range(slots)])
        assert len(list(pool.map_unordered(lambda slot, _: slot.cell.remote(), range(cells)))) == cells
    else:
        from ray import tune

        results = tune.Tuner(
            lambda config: {"done": 1},
            param_space={"n": tune.grid_search(list(range(cells)))},
            tune_config=tune.TuneConfig(reuse_actors=mode == "tune-reused", max_concurrent_trials=slots),
            run_config=tune.RunConfig(storage_path=temp, verbose=0),
        ).fit()
        assert (len(results), results.num_errors) == (cells, 0)
    ray.shutdown()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), folder)
