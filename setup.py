"""Builds the Cython extensions and the kernels' libraries.

kernels/ is installed as fastmll_kernels, since PyPI has a `kernels`.
"""

import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.modified import newer_group

TARGETS = runpy.run_path("kernels/target.py")["PREBUILT_TARGETS"]
IS_WINDOWS = sys.platform == "win32"
SHARED_MODULE = "fastmll_kernels.cython._shared"  # the memoryview code, compiled only once


class BuildExtensions(build_ext):
    """An extension with no sources is the library of Numba kernels for the target of its name."""

    command_name = "build_ext"  # or else an editable install loses its options

    def build_extension(self, extension):
        if extension.sources:
            return super().build_extension(extension)
        path = self.get_ext_fullpath(extension.name)
        if not (self.force or newer_group(extension.depends, path)):
            return None
        cpu_name, features, _ = TARGETS[extension.name.rpartition(".")[2]]
        environment = {key: value for key, value in os.environ.items() if "NUMBA_" not in key}
        environment |= {"NUMBA_CPU_NAME": cpu_name, "NUMBA_CPU_FEATURES": features}
        with tempfile.TemporaryDirectory() as directory:
            command = [sys.executable, "-B", "-m", "kernels.compiler.prebuild", directory]
            subprocess.run(command, env=environment | {"PYTHONSAFEPATH": ""}, check=True)
            objects = sorted(Path(directory).iterdir())
            names = [file.stem for file in objects if file.stem != "source_hash"]
            return self.compiler.link_shared_object(
                list(map(str, objects)),
                path,
                libraries=["msvcrt", "kernel32"] if IS_WINDOWS else ["m"],
                export_symbols=["source_hash", *names, *(f"{name}_signature" for name in names)],
            )


kernel_sources = [path.as_posix() for path in sorted(Path("kernels").rglob("*.py"))]
libraries = [
    Extension(f"fastmll_kernels.prebuilt.{name}", [], depends=kernel_sources) for name in TARGETS
]
sources = {
    f"fastmll_kernels.cython.{path.stem}": [path.as_posix()]
    for path in sorted(Path("kernels/cython").glob("*.pyx"))
}
flags = [] if IS_WINDOWS else ["-O3", "-g0"]
extensions = [
    Extension(name, paths, include_dirs=[np.get_include()], extra_compile_args=flags)
    for name, paths in (sources | {SHARED_MODULE: ["kernels/cython/_shared.c"]}).items()
]
directives = {"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True}

setup(
    packages=[
        *find_packages(include=["fastmll", "fastmll.*"]),
        "fastmll_kernels",
        *(f"fastmll_kernels.{name}" for name in find_packages("kernels")),
    ],
    package_dir={"fastmll": "fastmll", "fastmll_kernels": "kernels"},
    cmdclass={"build_ext": BuildExtensions},
    options={"build_ext": {"parallel": True}},
    ext_modules=libraries
    + cythonize(
        extensions,
        build_dir="build",
        compiler_directives={**directives, "initializedcheck": False},
        shared_utility_qualified_name=SHARED_MODULE,
    ),
)
