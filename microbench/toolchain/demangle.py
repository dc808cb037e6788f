"""Turns the symbol of a C++ kernel back into its name, with the C++ runtime's demangler."""

import ctypes
import functools


@functools.lru_cache(maxsize=4096)
def demangle(symbol: str) -> str:
    """Return the C++ declaration that a symbol stands for, or the symbol itself if it is not mangled."""
    if not symbol.startswith("_Z"):  # the demangler would read a plain name such as "f" as the type float
        return symbol
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    if not (address := function(symbol.encode(), None, None, None)):
        return symbol
    declaration = ctypes.string_at(address).decode()
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return declaration
