"""Makes a plan from an experiment and its hosts, and works out the new cells when a run is extended."""
