"""What a generic op means: its body, run in plain Python loops."""

import itertools

from helpers.numpy_oracle import dense


def in_loops(extents, ins, outs, maps, body):
    ins, outs = [dense(x) for x in ins], [dense(x).copy() for x in outs]
    for point in itertools.product(*map(range, extents)):
        places = [index(*point) for index in maps]
        values = body(*[x[at] for x, at in zip(ins + outs, places, strict=True)])
        values = values if isinstance(values, tuple) else (values,)
        for out, at, value in zip(outs, places[len(ins) :], values, strict=True):
            out[at] = value
    return outs
