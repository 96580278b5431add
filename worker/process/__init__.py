"""The worker as a process: its clock, the queue, attempts, the cluster and housekeeping."""
