"""This package stands in for NVIDIA's operator and its operands. No driver is ever loaded."""
