"""Masked loads and stores of random types, widths and masks, which must keep to their lanes."""

from helpers.masked_accesses import PAIRS, WIDTHS, Form, check_by_reading, check_by_running

from einloom.backends.cpu import target

READ = ("x86-64-v4", "znver4", "sapphirerapids", "cortex-a72", "apple-m1")


def _form(case, operations, origin):
    lanes = case.pick(*WIDTHS)
    count = lanes * (2 if origin == "unrolled" else 1)
    cut = case.rng.randrange(count)
    some = sorted(case.rng.sample(range(count), cut + 1))
    active = case.pick([cut], range(cut + 1), range(cut, count), range(0, cut + 1, 3), some)
    return Form(case.pick(*operations), *case.pick(*PAIRS), lanes, tuple(active), origin)


def check(case):
    origins = ("constant", "folded", "unrolled")
    cpu = target.resolve(case.pick(*READ) if case.chance(0.6) else case.target)
    if cpu.name in READ:
        judge, operations = check_by_reading, ("load", "store", "store")
    else:
        judge, operations = check_by_running, ("load", "store", "store", "gather", "scatter")
        origins += ("argument",)
    origin = case.pick(*origins)
    forms = [_form(case, operations, origin) for _ in range(8)]
    case.note(cpu.name, *forms)
    judge(forms, cpu)
