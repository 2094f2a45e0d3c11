"""`tvm.target`: a target is just its text."""


def Target(target: str, host: str | None = None) -> str:
    return target
