"""The `entailed` command."""

from entailed import shadowing


def main() -> None:
    shadowing.prefer_ours()
    from entailed.cli.app import start

    start()


if __name__ == "__main__":
    main()
