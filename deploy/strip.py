"""`python strip.py LIBRARY...` cuts off what no loader reads, which is mostly symbol names.

It stands in for binutils' strip, which the base image lacks. The libraries are 64-bit ELF.
"""

import struct
import sys

for path in sys.argv[1:]:
    with open(path, "r+b") as library:
        table, entry_bytes, count = struct.unpack("<32xQ14xHH", library.read(58))
        library.seek(table)
        segments = [struct.unpack_from("<8xQ16xQ", library.read(entry_bytes)) for _ in range(count)]
        library.truncate(max(table + count * entry_bytes, *map(sum, segments)))
        for field, size in (40, 8), (60, 4):  # where the sections are, and how many
            library.seek(field)
            library.write(bytes(size))
