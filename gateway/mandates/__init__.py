"""Mandates as people write and read them: the file, its rules, its plain words."""
