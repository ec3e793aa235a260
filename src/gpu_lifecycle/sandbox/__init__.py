"""The sandbox is a local cluster: a real control plane, with simulated nodes and pods. It uses loopback only."""
