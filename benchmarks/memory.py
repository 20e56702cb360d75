"""Peak memory, on Linux."""

import re
from pathlib import Path


def peak_mb():
    """This process's own. `getrusage` would count its parent's peak too."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
