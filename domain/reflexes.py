"""Events of reflexes."""
