"""A two-column document that uses every file, to proofread and to copy from."""

from collections.abc import Iterable, Mapping

from microbench.paper import latex

_OPENING = r"""\documentclass[10pt,twocolumn]{article}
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
        floats = [
            *(("table", rf"\caption{{{latex.text(name)}}}\small\input{{tables/{width}/{name}}}") for name in tables),
            *(
                ("figure", rf"\includegraphics{{{width}/{name}.pdf}}\caption{{{latex.text(f'{name}: {caption}')}}}")
                for name, caption in captions.items()
            ),
        ]
        for count, (kind, body) in enumerate(floats, 1):
            lines.append(rf"\begin{{{kind}{star}}}[tp]\centering{body}\end{{{kind}{star}}}")
            if count % 24 == 0 or count == len(floats):  # LaTeX holds only so many floats at once
                lines.append(r"\clearpage")
    return latex.HEADER + _OPENING + "\n".join([*lines, r"\end{document}"]) + "\n"
