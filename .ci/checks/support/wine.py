"""Builds programs for Windows with none of Microsoft's files, and runs them under Wine.

conda-forge has Rust's library only for the MSVC target. LLVM's linker joins that to MinGW's
start-up code and import libraries, and outside/windows has the few symbols that are then missing.
"""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from .display import x_server
from .process import CACHE, cross_rust, environment, install_mesa, run
from .project import PROGRAMS, Project

TARGET = "x86_64-pc-windows-msvc"
FOLDER = CACHE / "windows"
GCC = "x86_64-w64-mingw32-gcc"
# It only ends a program that hangs.
LIMIT_S = 120


def install() -> None:
    install_mesa()
    if not all(map(shutil.which, ("wine", "Xvfb", GCC))):
        packages = "wine wine64 xvfb gcc-mingw-w64-x86-64-win32"
        run("bash", "-c", f"source scripts/lib/common.sh && apt_install {packages}")


def mingw_file(name: str) -> Path:
    return Path(run(GCC, f"-print-file-name={name}").strip()).resolve()


def linker_arguments() -> list[str]:
    folder = FOLDER / "link"
    folder.mkdir(parents=True, exist_ok=True)
    # rustc asks for kernel32.lib, and MinGW calls it libkernel32.a.
    for library in mingw_file("libkernel32.a").parent.glob("lib*.a"):
        alias = folder / f"{library.stem.removeprefix('lib')}.lib"
        if not alias.exists():
            alias.symlink_to(library)
    # The crate libc names this library, and nothing here needs what is in it.
    (folder / "legacy_stdio_definitions.lib").write_text("!<arch>\n")
    run(GCC, "-c", PROGRAMS / "windows/runtime.c", "-o", folder / "runtime.o")
    (folder / "unwind.def").write_text("LIBRARY msvcrt.dll\nEXPORTS\n__CxxFrameHandler3\n")
    run("x86_64-w64-mingw32-dlltool", "-d", "unwind.def", "-l", "unwind.a", cwd=folder)
    from_mingw = ("libmingw32.a", "libmingwex.a", "libgcc.a")
    return [
        "-lldmingw",
        "/alternatename:__chkstk=___chkstk_ms",
        "/alternatename:__image_base__=__ImageBase",
        f"/libpath:{folder}",
        str(folder / "runtime.o"),
        str(folder / "unwind.a"),
        *(str(mingw_file(name)) for name in from_mingw),
    ]


def build(project: Project, panic: str, target: list[str], start_up: list[str]) -> Path:
    rust = cross_rust()
    settings = environment(
        RUSTC=str(rust / "bin/rustc"),
        CARGO_TARGET_DIR=str(FOLDER / "build"),
        CARGO_BUILD_BUILD_DIR=str(FOLDER / "build"),
        CARGO_INCREMENTAL="0",
        CARGO_PROFILE_DEV_DEBUG="false",
        CARGO_PROFILE_DEV_PANIC=panic,
    )
    cargo = ["rustc", "--quiet", "--message-format=json-render-diagnostics", "--target", TARGET]
    link = [f"-Clink-arg={argument}" for argument in (*start_up, *linker_arguments())]
    command = (str(rust / "bin/cargo"), *cargo, *target, "--", "-Clinker=rust-lld", *link)
    messages = map(json.loads, run(*command, cwd=project.folder, env=settings).splitlines())
    artifacts = [message for message in messages if "filenames" in message]
    return Path(artifacts[-1]["filenames"][0])


def build_program(project: Project, panic: str) -> Path:
    start_up = [str(mingw_file("crt2.o")), "/entry:mainCRTStartup", "/subsystem:console"]
    return build(project, panic, ["--bins"], start_up)


def build_library(project: Project) -> Path:
    start_up = [str(mingw_file("dllcrt2.o")), "/entry:DllMainCRTStartup"]
    return build(project, "abort", ["--lib", "--crate-type=cdylib"], start_up)


@dataclass(frozen=True)
class Ended:
    status: int
    output: str


class Wine:
    def __init__(self, folder: Path, display: str) -> None:
        self.folder = folder
        self.settings = {
            "DISPLAY": display,
            "WINEPREFIX": str(folder / "prefix"),
            "WINEDEBUG": "-all",
            # Wine must not offer to download .NET or a browser, nor start a debugger at a crash.
            "WINEDLLOVERRIDES": "mscoree=;mshtml=;winedbg.exe=",
            "XDG_RUNTIME_DIR": str(folder),
        }

    def run(self, program: str | Path, *arguments: str | Path, **settings: str) -> Ended:
        """Runs a program in `folder`."""
        # Wine sometimes kills the Unix process of a program that has ended. cmd has its status.
        path = program if isinstance(program, str) else PureWindowsPath("Z:", program)
        command = ["wine", "cmd", "/c", str(path), *map(str, arguments)]
        # Wine's server would keep a pipe open after the program has gone.
        with tempfile.TemporaryFile("w+") as output:
            ended = subprocess.run(
                command,
                cwd=self.folder,
                env=environment(**self.settings, **settings),
                stdout=output,
                stderr=output,
                timeout=LIMIT_S,
                check=False,
            )
            output.seek(0)
            # Wine can complain about a thread that the exit has killed in the middle of a call.
            return Ended(ended.returncode, re.sub("wine client error:.*\n?", "", output.read()))


@contextmanager
def started() -> Iterator[Wine]:
    """A new Windows, whose server and files are gone afterwards. Its Vulkan needs a display."""
    with tempfile.TemporaryDirectory() as folder, x_server() as display:
        wine = Wine(Path(folder), display)
        (wine.folder / "prefix").mkdir()
        settings = environment(**wine.settings)
        subprocess.run(["wineserver", "--persistent"], env=settings, check=True)
        try:
            booted = wine.run("wineboot", "--init")
            assert booted.status == 0, booted
            library = wine.folder / "prefix/drive_c/windows/system32/bcryptprimitives.dll"
            if not library.exists():
                run(GCC, "-shared", PROGRAMS / "windows/random.c", "-o", library)
            yield wine
        finally:
            subprocess.run(["wineserver", "--kill"], env=settings, check=False)
            subprocess.run(["wineserver", "--wait"], env=settings, check=False)
