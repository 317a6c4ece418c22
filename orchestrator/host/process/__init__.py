"""Starting programs, reading their output, and ending them with all their descendants."""
