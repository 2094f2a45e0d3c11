"""Ways to damage text, bytes and JSON."""

import copy
import re

NUMBERS = [
    *["0", "1", "2", "3", "-1", "7", "64", "255", "1000000", "2147483647", "2147483648", "0.5"],
    *["4294967296", "9223372036854775807", "-9223372036854775808", "9" * 25, "1e999", "0x", "08"],
]
ODDITIES = ["\0", "\n", "\r", "\t", "\\", '"', "'", "é", "²", "٣", "\xa0", "\ufeff", "\u2028"]
ODDITIES += [*"()[]{}<>,.:;=+-*/%&|!?#@^~_ ", "...", "->", "/*", "//", "nan", "inf", "None"]


# Words that can stand for one another, so that the text often stays valid but means something else.
_FAMILIES = [
    "+ - * / % // & | ^ << >>",
    "< <= > >= == !=",
    "= += -= *=",
    "i1 i8 i16 i32 i64 ui8 index f16 bf16 f32 f64 complex<f32>",
    "tensor< memref< vector<",
    "dense compressed singleton",
    "parallel reduction",
    "addi subi muli divsi divui remsi ceildivsi shli shrsi andi maxsi minui",
    "addf subf mulf divf remf maximumf minnumf",
    "bool int8 uint8 int32 int64 uint64 float16 float32 float64 complex64",
    "range T.parallel T.vectorized T.unroll",
    "spatial reduce scan",
    "T.max T.min T.floordiv T.truncmod T.pow",
    "char short int long unsigned float double _Bool",
]
_SIZES = ["0", "1", "1", "2", "3", "5", "8", "17", "?", "4294967296", "9223372036854775807"]
_NAMES = r"%\w+|(?<=[\[ ])v?[a-z](?=[\], ])|\b[A-Z]\w?(?=\[)"


def _any_of(words):
    spelled = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    if words[0][0].isalpha():
        return rf"(?:(?<!\w)|(?<=[\d?]x))(?:{spelled})(?:(?<=<)|\b)"
    return f"(?<= )(?:{spelled})(?= )"


_REWORDINGS = [
    *[(r"(?:(?<![\w.%#])|(?<=\dx))\d+", _SIZES), (_NAMES, None)] * 3,
    *[(_any_of(family.split()), family.split()) for family in _FAMILIES],
]


def reworded(case, text, start=0):
    """With a number, a name, an operator or a type changed, in one place or in all."""
    (pattern, choices), head, text = case.pick(*_REWORDINGS), text[:start], text[start:]
    if not (found := list(re.finditer(pattern, text))):
        return head + text
    old, everywhere = case.pick(*found), choices and case.chance(0.7)
    new = case.pick(*choices or [each[0] for each in found if each.start() <= old.start()][-5:])

    def replacement(each):
        return new if each.span() == old.span() or (everywhere and each[0] == old[0]) else each[0]

    return head + re.sub(pattern, replacement, text)


def _class_of(token):
    if token[0].isdigit():
        return "number"
    if token[0].isspace():
        return "space"
    return token[0] if token[0] in "%#@^!" and token[1:] else token[0].isalpha()


def damaged_text(case, text, start=0):
    """Most changes swap a token for one of its class, which gets past the grammar."""
    rng, head, text = case.rng, text[:start], text[start:]
    for _ in range(case.pick(1, 1, 1, 2, 3)):
        by_line = case.chance(0.15)
        parts = text.splitlines(True) if by_line else re.findall(r"[%#@^!]?\w+|\s+|.", text)
        if not (places := [n for n, part in enumerate(parts) if not part.isspace()]):
            break
        words = [n for n in places if parts[n][-1].isalnum()]
        at, other = rng.choice(case.pick(places, words or places)), rng.choice(places)
        own = _class_of(parts[at])
        similar = [part for part in parts if part != parts[at] and _class_of(part) == own]
        similar += NUMBERS * (own == "number" and not by_line)
        match case.pick(*["similar"] * 8, "other", "drop", "repeat", "swap", "odd", "odd", "cut"):
            case "similar" if similar and not by_line:
                parts[at] = rng.choice(similar)
            case "other":
                parts[at] = case.pick(parts[other], rng.choice(NUMBERS))
            case "repeat":
                parts[at] *= case.pick(2, 2, 2, 300)
            case "swap":
                parts[at], parts[other] = parts[other], parts[at]
            case "odd":
                parts[at] = case.pick("", parts[at]) + rng.choice(ODDITIES)
            case "cut":
                del parts[at : case.pick(None, other)]
            case _:
                del parts[at]
        text = "".join(parts)
    return head + text


def damaged_bytes(case, content):
    rng, content = case.rng, bytearray(content)
    for _ in range(case.pick(1, 1, 1, 2, 5)):
        if not content:
            break
        at, width = rng.randrange(len(content)), case.pick(1, 2, 4, 4, 8)
        match case.pick("bit", "bit", "step", "step", "number", "number", "copy", "length"):
            case "bit":
                content[at] ^= 1 << rng.randrange(8)
            case "step":
                content[at - at % 4] = (content[at - at % 4] + case.pick(-1, 1, 2, 4)) % 256
            case "number":
                top = 1 << 8 * width - 1
                number, at = case.pick(0, 1, 3, -1, -2, top - 1, -top), at - at % width
                content[at : at + width] = number.to_bytes(width, "little", signed=True)
            case "copy":
                content[at : at + width] = content[rng.randrange(len(content)) :][:width]
            case "length":
                content[at : case.pick(at, at + width, None)] = rng.randbytes(case.pick(0, 1))
    return bytes(content)


JSON_VALUES = [None, True, 0, 1, -1, 2, 3, 0.5, 1e300, 10**6, 2**63, "", "x", [], [[]], {}, [None]]


def damaged_json(case, value):
    """With one part, at any depth, dropped, repeated or replaced."""

    def places(holder):
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            yield holder, key
            if isinstance(holder[key], dict | list):
                yield from places(holder[key])

    found = list(places(root := [copy.deepcopy(value)]))
    (holder, key), (other, other_key) = case.rng.choices(found, k=2)
    similar = [each[at] for each, at in found if at == key and each is not holder]
    match case.pick("similar", "similar", "odd", "odd", "odd", "other", "text", "drop", "repeat"):
        case "similar" if similar:
            holder[key] = copy.deepcopy(case.pick(*similar))
        case "other":
            holder[key] = copy.deepcopy(other[other_key])
        case "text" if isinstance(holder[key], str):
            holder[key] = damaged_text(case, holder[key])
        case "drop" if holder is not root:
            del holder[key]
        case "repeat" if isinstance(holder, list):
            holder.insert(key, holder[key])
        case _:
            holder[key] = copy.deepcopy(case.pick(*JSON_VALUES))
    return root[0]
