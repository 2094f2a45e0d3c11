"""Scripts in colour, for terminals and notebooks."""

import sys


def as_html(text: str) -> str:
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import PythonLexer

    return str(highlight(text, PythonLexer(), HtmlFormatter(noclasses=True, nobackground=True)))


def show(text: str) -> None:
    """Output that goes to a file or a pipe stays plain."""
    if "ipykernel" in sys.modules:
        display = sys.modules["IPython.display"]
        display.display(display.HTML(as_html(text)))
    elif sys.stdout.isatty():
        from pygments import highlight
        from pygments.formatters import TerminalFormatter
        from pygments.lexers import PythonLexer

        print(highlight(text, PythonLexer(), TerminalFormatter()), end="")
    else:
        print(text, end="")
