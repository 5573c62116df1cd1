"""The sides of a benchmark. Each runs in a process of its own, and writes its figures as JSON."""
