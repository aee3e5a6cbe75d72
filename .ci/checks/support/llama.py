"""llama.cpp, and the models that it runs."""

from __future__ import annotations

from pathlib import Path

from . import wheel
from .process import CACHE, install_from_conda, install_mesa, run
from .project import PROGRAMS

# llama.cpp passes over a software driver unless it is named.
USE_SOFTWARE_GPU = {"GGML_VK_VISIBLE_DEVICES": "0"}


def program(name: str) -> Path:
    """One of its programs, from the build that has the Vulkan back end and a newer loader."""
    install_mesa()
    path = CACHE / "llama.cpp/bin" / name
    install_from_conda(path, "llama.cpp=*=cpu_mkl*")
    return path


def tiny(folder: Path, layers: int = 2, width: int = 256, heads: int = 4) -> Path:
    """A model with random weights, which takes token numbers for its prompt."""
    model = folder / "tiny.gguf"
    python = wheel.tools("vulkan-programs", "gguf==0.19.0") / "bin/python"
    run(python, PROGRAMS / "tiny_llama.py", model, *map(str, (layers, width, heads)))
    return model


def smollm() -> Path:
    """SmolLM2-135M-Instruct, which is downloaded and converted once."""
    packages = ("gguf==0.19.0", "safetensors==0.8.0", "huggingface_hub==2.8.0")
    tools = wheel.tools("smollm", *packages)
    model = tools / "smollm2-135m-instruct.gguf"
    if not model.exists():
        unfinished = model.with_suffix(".part")
        run(tools / "bin/python", PROGRAMS / "smollm_gguf.py", unfinished)
        unfinished.rename(model)
    return model
