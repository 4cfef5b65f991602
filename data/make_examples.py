"""Write the example problem in each file format: python data/make_examples.py [FOLDER]."""

import csv
import sys
from pathlib import Path

import numpy as np
from scipy.io import savemat

RUN, SERVICE = 0, 1
TRANSITIONS = [
    # state (wear), action, next state, probability, reward
    (0, RUN, 0, 0.75, 1.0),
    (0, RUN, 1, 0.25, 1.0),
    (1, RUN, 1, 0.6, 0.8),
    (1, RUN, 2, 0.3, 0.8),
    (1, RUN, 3, 0.1, 0.0),
    (1, SERVICE, 0, 1.0, 0.4),
    (2, RUN, 2, 0.5, 0.5),
    (2, RUN, 3, 0.5, 0.0),
    (2, SERVICE, 0, 0.8, 0.2),
    (2, SERVICE, 1, 0.2, 0.2),
    (3, SERVICE, 0, 0.5, 0.0),
    (3, SERVICE, 3, 0.5, 0.0),
]


def write(folder):
    P, r = np.zeros((4, 2, 4)), np.zeros((4, 2))
    for state, action, after, probability, reward in TRANSITIONS:
        P[state, action, after] = probability
        r[state, action] += probability * reward
    r[P.sum(axis=2) == 0] = -np.inf

    np.savez(folder / "machine.npz", P=P, r=r, gamma=0.9)
    savemat(folder / "machine.mat", {"P": P.transpose(0, 2, 1), "R": r, "gamma": 0.9})
    with (folder / "machine.csv").open("w", newline="") as file:
        header = ("state", "action", "next_state", "probability", "reward")
        csv.writer(file, lineterminator="\n").writerows([header, *TRANSITIONS])


if __name__ == "__main__":
    write(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
