"""The `entailed` command."""

import atexit
import gc

from entailed import shadowing


def main() -> None:
    # Torch and transformers make a million lasting objects. Scanning them as they load, and once
    # more at exit, would take a quarter of a short command's time.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    shadowing.ignore_working_folder()
    from entailed.cli.app import start

    start()


if __name__ == "__main__":
    main()
