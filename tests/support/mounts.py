"""Commands that get mounts of their own."""

import subprocess

from support.skips import Cause, needs

IN_OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]
can_mount = needs(
    subprocess.run([*IN_OWN_MOUNTS, "mount", "-t", "tmpfs", "none", "/tmp"], capture_output=True).returncode == 0,
    Cause.NO_MOUNT_NAMESPACE,
)
