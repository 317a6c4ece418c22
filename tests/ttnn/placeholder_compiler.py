"""Installs a stand-in for the RISC-V compiler, SFPI, into the ttnn of the Python that runs this file.

ttnn builds kernels even for its mock device, and its wheel has no compiler. The stand-in answers every build
with a program that only returns. Use it in an environment made for the mock, never in one that drives cards.
"""

import importlib.util
import struct
import sys
from pathlib import Path

LOAD_ADDRESS = 0x8000
RETURN = 0x00008067  # jalr zero, 0(ra)
ELF_HEADER, PROGRAM_HEADER, SECTION_HEADER = "<16sHHIIIIIHHHHHH", "<8I", "<10I"

# A shell script, since ttnn calls it dozens of times for each program.
COMPILER = r"""#!/bin/sh
# A placeholder for ttnn's mock device. It compiles nothing.
output= depends= links=yes
while [ $# -gt 0 ]; do
    case $1 in
        --version) echo "placeholder compiler 0"; exit ;;
        -o) output=$2 ;;
        -MF) depends=$2 ;;
        -c | -x) links= ;;
    esac
    shift
done
if [ -n "$links" ]; then cp "$0.elf" "$output"; else : > "$output"; fi
if [ -n "$depends" ]; then echo "$output: $0" > "$depends"; fi
"""


def program() -> bytes:
    """An ELF32 file. ttnn's loader wants a loadable segment, and a relocation section with its symbols."""
    code = struct.pack("<4I", *[RETURN] * 4)
    symbols = bytes(16) + struct.pack("<3IBBH", 0, LOAD_ADDRESS, 0, 3, 0, 1)  # none, then .text itself
    names = b"\0.text\0.symtab\0.rela.text\0.strtab\0".ljust(48, b"\0")
    # Name, content, type, flags, address, link, info, size of an entry.
    sections = [
        (b".text", code, 1, 0b110, LOAD_ADDRESS, 0, 0, 0),
        (b".symtab", symbols, 2, 0, 0, 4, 2, 16),
        (b".rela.text", struct.pack("<3I", LOAD_ADDRESS, 1 << 8, 0), 4, 0x40, 0, 2, 1, 12),
        (b".strtab", names, 3, 0, 0, 0, 0, 0),
    ]
    start = 128
    body, table = b"", bytes(struct.calcsize(SECTION_HEADER))
    for name, content, kind, flags, address, link, info, entry_size in sections:
        place = (address, start + len(body), len(content))
        table += struct.pack(SECTION_HEADER, names.index(name), kind, flags, *place, link, info, 4, entry_size)
        body += content
    header_size, segment_size, section_size = map(struct.calcsize, (ELF_HEADER, PROGRAM_HEADER, SECTION_HEADER))
    executable, risc_v, count = 2, 243, len(sections)
    header = struct.pack(
        ELF_HEADER,
        *(b"\x7fELF\x01\x01\x01", executable, risc_v, 1, LOAD_ADDRESS, header_size, start + len(body), 0),
        *(header_size, segment_size, 1, section_size, count + 1, count),
    )
    segment = struct.pack(PROGRAM_HEADER, 1, start, LOAD_ADDRESS, LOAD_ADDRESS, len(code), len(code), 0b101, 4)
    return (header + segment).ljust(start, b"\0") + body + table


def main() -> None:
    spec = importlib.util.find_spec("ttnn")
    if not spec or not spec.origin:
        sys.exit(f"{sys.executable} has no ttnn.")
    compiler = Path(spec.origin).parent / "runtime/sfpi/compiler/bin/riscv-tt-elf-g++"
    elf = Path(f"{compiler}.elf")
    if compiler.exists() and not elf.exists():
        sys.exit(f"{compiler} is a real compiler, and stays. Use an environment made for the mock.")
    compiler.parent.mkdir(parents=True, exist_ok=True)
    elf.write_bytes(program())
    compiler.write_text(COMPILER)
    compiler.chmod(0o755)


if __name__ == "__main__":
    main()
