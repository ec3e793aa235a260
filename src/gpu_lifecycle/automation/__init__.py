"""What drives Pulumi from outside, through its Automation API: `plan`, `up`, `destroy`, `fleet` and `adopt`."""
