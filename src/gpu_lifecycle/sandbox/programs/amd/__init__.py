"""This package stands in for AMD's operator and its operands. No driver is ever loaded."""
