"""A two-column LaTeX document that uses every generated file, for proofreading and as an example."""

from collections.abc import Iterable, Mapping

from microbench.paper import latex

_PREAMBLE = r"""\documentclass[10pt,twocolumn]{article}
\usepackage{booktabs,graphicx}
\usepackage[textwidth=7in,textheight=9.25in,columnsep=0.33in]{geometry}
\setlength{\belowcaptionskip}{4pt}
\input{numbers}
\begin{document}
\raggedbottom
\section*{Methods}
{\sloppy\input{methods}\par}
"""


def document(captions: Mapping[str, str], tables: Iterable[str], macros: Iterable[str]) -> str:
    lines = [r"\section*{Numbers}", *(rf"\noindent\texttt{{{macro}}}: \{macro}{{}}\par" for macro in macros)]
    for width, star in (("single", ""), ("double", "*")):
        floats = [("table", rf"\caption{{{latex.text(name)}}}\small\input{{tables/{width}/{name}}}") for name in tables]
        for name, caption in captions.items():
            text = latex.text(f"{name}: {caption}")
            floats.append(("figure", rf"\includegraphics{{{width}/{name}.pdf}}\caption{{{text}}}"))
        for count, (environment, body) in enumerate(floats, 1):
            lines.append(rf"\begin{{{environment}{star}}}[tp]\centering{body}\end{{{environment}{star}}}")
            if count % 24 == 0 or count == len(floats):  # LaTeX can hold only a limited number of unplaced floats
                lines.append(r"\clearpage")
    return latex.HEADER + _PREAMBLE + "\n".join([*lines, r"\end{document}"]) + "\n"
