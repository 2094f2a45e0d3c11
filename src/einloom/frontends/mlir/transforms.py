"""Scripts of the `transform` dialect. They are schedules, so they are passed over and not run."""

import re
import warnings
from itertools import pairwise

from einloom.frontends.mlir.lexer import STRING, Lexer

_HEADER = re.compile(r'[^(){}<>"]+|>')
_COMMENT = re.compile(rf"({STRING.pattern})|//[^\n]*")
_STEP = re.compile(r"(?<![!#\w.])transform\.([\w.]+)(?![\w.]*\s*[,}])")
# Steps that only find ops, or that leave every value as it was but for the order of a sum.
_HARMLESS = re.compile(
    r"(named_)?sequence|with_pdl_patterns|pdl_match|yield|include|foreach\w*|alternatives|cast"
    r"|(split|merge)_handles?|get_\w+|select|replicate|num_associations|annotate|print|verify"
    r"|collect_matching|(match|param|debug|bufferization|affine)\..+"
    r"|apply_(patterns|conversion_patterns|cse|dce|licm)\b.*"
    r"|loop\.(unroll\w*|peel|outline|coalesce|hoist\w+|promote\w+|forall_to\w+|get_\w+)"
    r"|structured\.(match\b.*|tile\w*|multitile_sizes|continuous_tile_sizes|fuse\w*|split"
    r"|interchange|generalize|specialize|decompose(_interface)?|scalarize|promote|pack_\w+"
    r"|lower_(un)?pack|hoist_\w+|convert_\w+|transpose_\w+|flatten_elementwise|bufferize\w+"
    r"|rewrite_in_\w+|eliminate_empty_tensors|vectorize\w*)"
)
# These sizes promise that the loops are no longer. Where they are, the rest is never computed.
# Full tiles are filled out with zeros, which then take part.
_PROMISES = re.compile(
    r"\b(static_)?vector_sizes\b(?!\s*=\s*array<i64>)|\buse_full_tile\w*\b(?!\s*=\s*\[\])"
)


def pass_over(lexer: Lexer, start: int, is_generic: bool) -> None:
    """Skips the rest of the sequence at `start`, and warns of a step that may change a result."""
    while not (is_generic and lexer.sees(":")):
        has_attributes = lexer.text[start : lexer.position].rstrip().endswith("attributes")
        is_body = lexer.sees("{") and not (is_generic or has_attributes)
        if is_generic or not (lexer.match(STRING) or lexer.match(_HEADER)):
            lexer.skip_brackets()
        if is_body:
            break
    text = _COMMENT.sub(lambda x: x[1] or " " * len(x[0]), lexer.text[start : lexer.position])
    for step, following in pairwise([*_STEP.finditer(text), None]):
        assert step is not None
        end = following.start() if following else len(text)
        if not _HARMLESS.fullmatch(step[1]) or _PROMISES.search(text, step.end(), end):
            place = lexer.location(start + step.start())
            message = (
                f"{place.file}:{place.line}: transform scripts are not run, so results are those "
                f"of the program as written; transform.{step[1]} may have changed them"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return
