"""The client's own generator, so that it neither disturbs nor follows a program's seeded one."""

import random

randomness = random.SystemRandom()
