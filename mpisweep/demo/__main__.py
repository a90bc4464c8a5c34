"""The entry point of each process that torchrun starts."""

import os
import sys

from mpisweep.demo.flags import parse_flags
from mpisweep.demo.settings import SettingsError, resolve_settings


def main() -> int:
    flags = parse_flags(sys.argv[1:])
    try:
        settings = resolve_settings(flags, os.environ)
        # Imported late, so that --help and a refusal don't wait for torch.
        from mpisweep.demo.train import train

        train(settings)
    except SettingsError as error:
        # Every process says it: torchrun may end the others as soon as the first one exits.
        sys.stderr.write(f"mpisweep.demo: error: {error}\n")
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
