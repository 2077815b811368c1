"""`train` on the HIV task: the undiscounted return of one patient from the unhealthy state.

python benchmarks/hiv.py [SEED ...]
"""

import sys
import time

from trials import mean_return

import foretree as ft

TASK = "foretree/HIVTreatment-v0"

for seed in map(int, sys.argv[1:] or range(5)):
    start = time.perf_counter()
    policy = ft.train(TASK, steps=60_000, discount=0.98, seed=seed)
    seconds = time.perf_counter() - start
    print(f"seed {seed}: {mean_return(TASK, policy.act, 1):.3g} in {seconds:.0f} s", flush=True)
