"""The peers of `identification.py`, which runs this with the Python of their own environment.

It reads runs of inputs and outputs from a file. The last few are simulated after a warm-up.
"""

import contextlib
import json
import sys
import time

import numpy as np


def narx(inputs, outputs, degree):
    """Forward regression with orthogonal least squares, on runs laid end to end."""
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares

    lags, count = 12 // degree, inputs[0].shape[1]
    model = FROLS(
        ylag=lags,
        xlag=[[*range(1, lags + 1)]] * count if count > 1 else lags,
        n_info_values=20,
        estimator=LeastSquares(),
        basis_function=Polynomial(degree=degree),
    )
    model.fit(X=np.vstack(inputs), y=np.vstack(outputs))
    lags = model.max_lag
    return lambda given, warm: model.predict(X=given[len(warm) - lags :], y=warm[-lags:])[lags:]


def state_space(inputs, outputs, curved):
    """A linear state-space model, or the recurrent network of its manual."""
    from flax import linen
    from jax_sysid.models import RNN, LinearModel

    def network(size):
        class Network(linen.Module):
            @linen.compact
            def __call__(self, x):
                return linen.Dense(size)(x) + linen.Dense(size)(linen.tanh(linen.Dense(8)(x)))

        return Network

    sizes = 4, 1, inputs[0].shape[1]
    if curved:
        model = RNN(*sizes, FX=network(4), FY=network(1), x_scaling=0.1)
    else:
        model = LinearModel(*sizes)
    model.loss(rho_x0=1e-4, rho_th=1e-4)
    model.optimization(adam_epochs=0, lbfgs_epochs=500, iprint=-1)
    model.fit(*((outputs, inputs) if len(inputs) > 1 else (outputs[0], inputs[0])))

    def simulate(given, warm):
        start = model.learn_x0(given[: len(warm)], warm, verbosity=False)
        return np.asarray(model.predict(start, given)[0])[len(warm) :]

    return simulate


PEERS = {
    "SysIdentPy, linear": (narx, 1),
    "SysIdentPy, quadratic": (narx, 2),
    "jax-sysid, linear": (state_space, False),
    "jax-sysid, network": (state_space, True),
}

if __name__ == "__main__":
    import jax_sysid.models  # noqa: F401 - imports are not timed

    runs, (warmup, count) = [*np.load(sys.argv[1]).values()], map(int, sys.argv[2:])
    centre, spread = np.vstack(runs[:-count]).mean(axis=0), np.vstack(runs[:-count]).std(axis=0)
    runs = [(each - centre) / spread for each in runs]
    training, tests, results = runs[:-count], runs[-count:], {}
    for name, (peer, variant) in PEERS.items():
        start = time.process_time()
        with contextlib.redirect_stdout(sys.stderr), np.errstate(all="ignore"):
            simulate = peer([x[:, 1:] for x in training], [x[:, :1] for x in training], variant)
            misses = [np.ravel(simulate(x[:, 1:], x[:warmup, :1])) - x[warmup:, 0] for x in tests]
            errors = [np.sqrt(np.square(each).mean()) * spread[0] for each in misses]
        results[name] = np.nan_to_num(errors, nan=np.inf).tolist(), time.process_time() - start
    print(json.dumps(results))
