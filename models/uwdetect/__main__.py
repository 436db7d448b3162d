import sys

from uwdetect.common.extras import check_installed


def run() -> None:
    try:
        check_installed()
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}")
    from uwdetect.commands.app import main

    main()


if __name__ == "__main__":
    run()
