"""Working on a cluster that needs no stack: `doctor`, `repair`, `reset`, `verify` and `bundle`."""
