"""What the examples of gradients share: their command line, and SciPy's optimiser."""

import argparse
import sys

import scipy.optimize

import einloom as el


def minimised(value_and_gradient, start, *args):
    """The loss at the start, and after each step."""
    losses = [value_and_gradient(start, *args)[0]]
    scipy.optimize.minimize(
        value_and_gradient,
        start,
        args,
        "L-BFGS-B",
        jac=True,
        callback=lambda intermediate_result: losses.append(intermediate_result.fun),
        options={"maxiter": 50},
    )
    return losses


def run(main, description):
    parser = argparse.ArgumentParser(description=description.partition("\n")[0])
    parser.add_argument("file", nargs="?")
    parser.add_argument("--plot", metavar="LOSS.png", help="needs matplotlib")
    options = parser.parse_args()
    try:
        losses = main(options.file)
    except el.Error as error:
        sys.exit(str(error))
    print(f"loss {losses[0]:.4g} at first, and {losses[-1]:.4g} after {len(losses) - 1} steps")
    if options.plot:
        from matplotlib.figure import Figure

        figure = Figure(layout="tight")
        figure.add_subplot(xlabel="step", ylabel="loss").semilogy(losses)
        figure.savefig(options.plot)
