"""What runs on a device. Needs only the standard library until a workload is chosen, and Python 3.10."""
