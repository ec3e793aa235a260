"""This runs the policy pack as an executable, which works from a wheel and with any Python language host."""

import sys

_USAGE = 'Pulumi starts this program: pulumi preview --policy-pack "$(which gpu-lifecycle-policies)"'


def main() -> None:
    # Pulumi passes its engine's address. Without one, the pack would wait for ever.
    if {"-h", "--help"} & set(sys.argv):
        print(_USAGE)
    elif not any(argument.rpartition(":")[2].isdigit() for argument in sys.argv[1:]):
        print(_USAGE, file=sys.stderr)
        sys.exit(2)
    else:
        from gpu_policies.pack import serve

        serve()
