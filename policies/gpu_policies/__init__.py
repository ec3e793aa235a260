"""This is the CrossGuard pack. Its rules are in gpu_lifecycle.ordering, so that a destroy can apply them too."""
