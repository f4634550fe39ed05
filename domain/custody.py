"""Events of erasure, legal holds and archiving."""
