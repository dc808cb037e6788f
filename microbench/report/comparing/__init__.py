"""The parts of a comparison. `report/comparison.py` puts them together."""
