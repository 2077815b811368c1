"""The peers of `identification.py`, which runs this with the Python of their own environment.

It reads runs of inputs and outputs from a file. The last is simulated after a warm-up.
"""

import contextlib
import json
import sys
import time

import numpy as np


def narx(inputs, outputs, test_in, warm, degree):
    """Forward regression with orthogonal least squares, on runs laid end to end."""
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares

    lags, count = 12 // degree, test_in.shape[1]
    model = FROLS(
        ylag=lags,
        xlag=[[*range(1, lags + 1)]] * count if count > 1 else lags,
        n_info_values=20,
        estimator=LeastSquares(),
        basis_function=Polynomial(degree=degree),
    )
    model.fit(X=np.vstack(inputs), y=np.vstack(outputs))
    lags = model.max_lag
    return model.predict(X=test_in[len(warm) - lags :], y=warm[-lags:])[lags:]


def state_space(inputs, outputs, test_in, warm, curved):
    """A linear state-space model, or the recurrent network of its manual."""
    from flax import linen
    from jax_sysid.models import RNN, LinearModel

    def network(size):
        class Network(linen.Module):
            @linen.compact
            def __call__(self, x):
                return linen.Dense(size)(x) + linen.Dense(size)(linen.tanh(linen.Dense(8)(x)))

        return Network

    sizes = 4, 1, test_in.shape[1]
    if curved:
        model = RNN(*sizes, FX=network(4), FY=network(1), x_scaling=0.1)
    else:
        model = LinearModel(*sizes)
    model.loss(rho_x0=1e-4, rho_th=1e-4)
    model.optimization(adam_epochs=0, lbfgs_epochs=500, iprint=-1)
    model.fit(*((outputs, inputs) if len(inputs) > 1 else (outputs[0], inputs[0])))
    start = model.learn_x0(test_in[: len(warm)], warm, verbosity=False)
    return np.asarray(model.predict(start, test_in)[0])[len(warm) :]


PEERS = {
    "SysIdentPy, linear": (narx, 1),
    "SysIdentPy, quadratic": (narx, 2),
    "jax-sysid, linear": (state_space, False),
    "jax-sysid, network": (state_space, True),
}

if __name__ == "__main__":
    import jax_sysid.models  # noqa: F401 - imports are not timed

    runs, warmup = [*np.load(sys.argv[1]).values()], int(sys.argv[2])
    centre, spread = np.vstack(runs[:-1]).mean(axis=0), np.vstack(runs[:-1]).std(axis=0)
    *training, test = [(each - centre) / spread for each in runs]
    given = (
        [x[:, 1:] for x in training],
        [x[:, :1] for x in training],
        test[:, 1:],
        test[:warmup, :1],
    )
    results = {}
    for name, (peer, variant) in PEERS.items():
        start = time.process_time()
        with contextlib.redirect_stdout(sys.stderr), np.errstate(all="ignore"):
            misses = np.ravel(peer(*given, variant)) - test[warmup:, 0]
        error = np.nan_to_num(np.sqrt(np.square(misses).mean()) * spread[0], nan=np.inf)
        results[name] = float(error), time.process_time() - start
    print(json.dumps(results))
