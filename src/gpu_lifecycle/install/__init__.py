"""Installing and upgrading: the checks before the first write, applying objects, and waiting until they work."""
