"""Running a flash, a reset or a power cycle so that it finishes, whichever process dies."""
