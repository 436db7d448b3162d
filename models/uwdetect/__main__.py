import importlib.util
import sys

# The detect extra, by the names that it is imported under.
NEEDED = ("cv2", "matplotlib", "PIL", "rich", "safetensors", "tensorboard", "typer", "yaml")


def run() -> None:
    if missing := [name for name in NEEDED if importlib.util.find_spec(name) is None]:
        sys.exit(f'error: uwdetect lacks {", ".join(missing)}: pip install "uwkernels[detect]"')
    from uwdetect.cli import main

    main()


if __name__ == "__main__":
    run()
