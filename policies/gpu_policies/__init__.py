"""This is the CrossGuard pack. `rules/` has the policies, which `gpu-lifecycle destroy` applies to state too."""
