"""The `detect` extra, without which only the kernels work."""

import importlib.util

# By the names that its packages are imported under.
NEEDED = (
    *("av", "cv2", "matplotlib", "PIL", "rich"),
    *("simplejpeg", "tensorboard", "typer", "yaml"),
)


def check_installed() -> None:
    if missing := [name for name in NEEDED if importlib.util.find_spec(name) is None]:
        raise ModuleNotFoundError(
            f'uwdetect lacks {", ".join(missing)}: pip install "uwkernels[detect]"'
        )
