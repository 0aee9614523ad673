"""Faults that a compiler can put into a sound kernel, as they show in its instructions."""

import re

_WIDTHS = {"i8": 1, "u8": 1, "i16": 2, "u16": 2, "i32": 4, "u32": 4, "float": 4, "i64": 8, "u64": 8, "double": 8}
_GFX9_WIDTHS = {"byte": 1, "short": 2, "dword": 4}

# Arithmetic whose result is float16. Conversions, comparisons, packing and matrix instructions round nothing more,
# and a whole number next to a float16 is one too.
_HALF_ARITHMETIC = re.compile(r"^v_(?!cvt_|cmp|pack_|mfma_|wmma_|rndne_|floor_|ceil_)\w+_f16\w*", re.MULTILINE)


def merged_conversions(instructions):
    """AMD's instructions that do an operation and a conversion of float16 in one, perhaps with another result."""
    return set(_HALF_ARITHMETIC.findall(instructions))


def narrowest_written(text):
    """The bytes of the narrowest store that a kernel's source may make, through its pointers that are not const."""
    widths = [16]
    for const, type_, name in re.findall(r"(const )?\b(\w+) ?\* ?(?:__restrict__ )?(\w+)(?=[,)]| =)", text):
        if type_ in _WIDTHS and not const:
            packs = re.findall(rf"\*\(Pack<\w+, (\d+)>\*\)\({name}\b", text)
            only_packs = len(packs) == len(re.findall(rf"\b{name}\b", text)) - 1
            widths += [_WIDTHS[type_] * int(count) for count in (packs if only_packs else [1])]
    return min(widths)


def store_widths(instructions):
    """Those of a kernel's stores to device memory, in bytes."""
    gfx9 = re.findall(r"\b(?:global|flat)_store_(byte|short|dword)(?:x(\d))?", instructions)
    rdna = re.findall(r"\b(?:global|flat)_store_(?:d16_hi_)?b(\d+)", instructions)
    ptx = re.findall(r"\bst(?:\.global)?(?:\.v(\d))?\.[bfsu](\d+)", instructions)
    return {
        *(_GFX9_WIDTHS[unit] * int(count or 1) for unit, count in gfx9),
        *(int(bits) // 8 for bits in rdna),
        *(int(bits) // 8 * int(count or 1) for count, bits in ptx),
    }


def split_stores(text, instructions):
    """The widths of stores that are narrower than any in the source."""
    return {width for width in store_widths(instructions) if width < narrowest_written(text)}
