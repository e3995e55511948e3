"""retoma's benchmarks. `python -m bench` runs those of speed and growth: see docs/performance.md."""
