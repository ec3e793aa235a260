"""Many stacks at once: which they are, in which waves they change, and how each fares."""
