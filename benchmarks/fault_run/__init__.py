"""The parts of the fault run, which benchmarks/faults.py puts together."""
