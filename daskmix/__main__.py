"""The ``daskmix`` program, and ``python -m daskmix``."""

import gc

from daskmix.cli.main import main
from daskmix.engine.memory import keep_freed_memory


def run() -> None:
    # Collecting garbage among the libraries' own objects would take a third of a short command.
    gc.set_threshold(20_000, 20, 100)
    keep_freed_memory()
    try:
        main(prog_name="daskmix")
    finally:
        gc.freeze()  # spares the last collection, at exit


if __name__ == "__main__":
    run()
