"""Writes every kernel's object file into the directory that is its argument, for `setup.py`.

NUMBA_CPU_NAME and NUMBA_CPU_FEATURES give the target, which the host need not support.
"""

import sys
from pathlib import Path

from llvmlite import binding, ir
from numba import config

from ..target import compute_source_hash
from .objects import add_string, compile_object, import_kernels


def write_objects(directory: Path) -> None:
    kernels = import_kernels()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        config.CPU_NAME, config.CPU_FEATURES, opt=3, reloc="pic", codemodel="default"
    )
    for name in kernels:
        (directory / f"{name}.o").write_bytes(compile_object(name, machine))
    add_string(module := ir.Module(), "source_hash", compute_source_hash())
    module.triple = machine.triple
    module = binding.parse_assembly(str(module))
    (directory / "source_hash.o").write_bytes(machine.emit_object(module))


if __name__ == "__main__":
    write_objects(Path(sys.argv[1]))
