"""ReFrame's settings: this machine, with as many jobs at a time as the other tools have slots."""

import os

PARTITION = {"name": "default", "scheduler": "local", "launcher": "local", "environs": ["builtin"]}
site_configuration = {
    "systems": [
        {"name": "bench", "hostnames": [".*"], "partitions": [PARTITION | {"max_jobs": int(os.environ["SLOTS"])}]}
    ]
}
