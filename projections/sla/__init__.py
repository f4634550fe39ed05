"""SLAs: their files, what each objective counts, and the report."""
