"""Prices of European options: python examples/black_scholes.py"""

import numpy as np
from scipy.special import ndtr

import einloom as el


@el.jit
def prices(spot, strike, years, rate, volatility):
    """Those of a call and of a put."""
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    discounted = strike * np.exp(-rate * years)
    call = spot * ndtr(d1) - discounted * ndtr(d1 - spread)
    return call, call - spot + discounted


def main(options=1_000_000):
    rng = np.random.default_rng(0)
    spot, strike = rng.uniform(80, 120, (2, options))
    call, put = prices(spot, strike, rng.uniform(0.25, 2, options), 0.03, 0.2)
    print(f"{options:,} options: mean call {call.mean():.4f}, mean put {put.mean():.4f}")


if __name__ == "__main__":
    main()
