"""What `doctor` looks for. Each check reads a snapshot, so it runs the same on a cluster and on a bundle."""
