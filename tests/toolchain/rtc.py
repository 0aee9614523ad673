"""hipRTC or NVRTC as a command: `rtc.py LIBRARY OPTION... < source > code 2> log`.

They get a process of their own, since hipRTC brings its own LLVM and C++ library, and can crash.
"""

import sys
from ctypes import CDLL, byref, c_char_p, c_size_t, c_void_p, create_string_buffer


def main(path, *options):
    library, program = CDLL(path), c_void_p()
    prefix, code = ("nvrtc", "CUBIN") if "libnvrtc" in path else ("hiprtc", "Code")
    if any(option.startswith("-arch=compute_") for option in options):  # A virtual architecture has no machine code.
        code = "PTX"

    def call(name, *args):
        return getattr(library, prefix + name)(*args)

    def get(what):
        size = c_size_t()
        call(f"Get{what}Size", program, byref(size))
        buffer = create_string_buffer(size.value)
        call(f"Get{what}", program, buffer)
        return buffer.raw

    call("CreateProgram", byref(program), sys.stdin.buffer.read(), b"module.cu", 0, None, None)
    status = call("CompileProgram", program, len(options), (c_char_p * len(options))(*map(str.encode, options)))
    sys.stderr.buffer.write(get("ProgramLog").rstrip(b"\0"))
    if not status:
        sys.stdout.buffer.write(get(code))
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
