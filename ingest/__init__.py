"""The write side: commands in, and readers for the files that users bring."""
