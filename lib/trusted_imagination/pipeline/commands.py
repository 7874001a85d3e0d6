"""What the pipeline's commands share."""

import sys
from collections.abc import Callable


def run_command(main: Callable[[], None]) -> None:
    """Show a fault of input or set-up as its message alone."""
    try:
        main()
    except (ValueError, OSError, RuntimeError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. Run it again to go on from what was finished.")
