"""The parts of bad_day.py: clients, confined nodes, the bystander and the mix of requests."""
