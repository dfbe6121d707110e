"""The worker process, which takes jobs from the queue and trains new versions."""
